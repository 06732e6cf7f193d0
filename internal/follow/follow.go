// Package follow watches and repairs single objects that the shared cache does not hold, such as the certificate
// Secret.
package follow

import (
	"context"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
)

// Target names one object. The object is watched by name, so RBAC needs to grant access to that name only.
type Target struct {
	Client          toolscache.Getter
	Resource        string
	Namespace, Name string
}

// Watch calls changed with each version of the target, and with nil once it is deleted, until ctx ends.
func Watch[T any, P interface {
	*T
	runtime.Object
}](ctx context.Context, target Target, changed func(P)) {
	_, informer := toolscache.NewInformerWithOptions(toolscache.InformerOptions{
		ListerWatcher: toolscache.NewListWatchFromClient(target.Client, target.Resource, target.Namespace,
			fields.OneTermEqualSelector("metadata.name", target.Name)),
		ObjectType: P(new(T)),
		Handler: toolscache.ResourceEventHandlerFuncs{
			AddFunc:    func(obj any) { changed(obj.(P)) },
			UpdateFunc: func(_, obj any) { changed(obj.(P)) },
			DeleteFunc: func(any) { changed(nil) },
		},
	})
	informer.RunWithContext(ctx)
}
