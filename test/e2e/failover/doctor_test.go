package failover_test

import (
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"moorage.dev/moorage/test/framework/bed"
	"moorage.dev/moorage/test/framework/fakecloud"
	"moorage.dev/moorage/test/framework/fakecloud/ec2"
	"moorage.dev/moorage/test/framework/fakecloud/openstack"
	"moorage.dev/moorage/test/framework/fakenode"
	"moorage.dev/moorage/test/framework/outage"
)

func TestDoctorChecksFenceAndUndelete(t *testing.T) {
	t.Parallel()
	cloud := ec2.New()
	// Moorage's pod has this variable. Doctor takes the credentials as Moorage's only if it also has Moorage's identity.
	s := site{outage.At(bed.Start(t, bed.Options{
		Cloud: cloud, Nodes: []fakenode.Spec{}, Env: []string{"MOORAGE_NODE_NAME=own"},
		Flags: []string{"--duties=bind,provision,attach,failover,fence,undelete"},
	})), t, false}
	inPod := []string{"--kubeconfig=" + s.Moorage.Flag("kubeconfig")}
	doctorChecksFence(s, cloud, inPod)
	doctorChecksUndelete(s, inPod)
}

func doctorChecksFence(s site, cloud *ec2.Cloud, inPod []string) {
	stops := stopsIn(cloud)
	plain, spot, protected := s.Machine("plain"), s.Machine("spot"), s.Machine("protected")
	untagged, managed := s.Machine("untagged"), s.Machine("managed")
	optedOut := s.Node(s.Machine("opted-out").Name)
	s.Update(optedOut, func() { optedOut.Labels["moorage.dev/fence"] = "false" })
	for _, node := range []*fakenode.Node{plain, spot, protected} {
		cloud.TagInstance(node.Instance, clusterTag, "owned")
	}
	cloud.SetSpot(spot.Instance)
	cloud.SetStopProtected(protected.Instance, true)
	cloud.SetManaged(managed.Instance)
	onSpot := []string{"warning", "Spot", "Only if node " + spot.Name + " hangs", "terminate-instances"}
	onManaged := []string{"warning", "EKS Auto Mode", managed.Name}
	s.DoctorSays("fence", nil, onSpot, onManaged,
		[]string{"ok", "this shell's credentials", "4 of the 5"},
		[]string{"warning", "own permission", "exec deploy/moorage -- moorage doctor"},
		[]string{"warning", "lacks the tag", "create-tags", untagged.Instance},
		[]string{"warning", "stop protection", protected.Instance})

	// These are the limits of the policies in manifests/iam.
	cloud.RequireTagToStop(clusterTag, "owned")
	cloud.Inject(fakecloud.Fault{Call: fakecloud.Call{Op: fakecloud.ReadProtection}, Effect: fakecloud.Deny})
	cloud.Inject(fakecloud.Fault{
		Call: fakecloud.Call{Op: fakecloud.Stop, Instance: plain.Instance}, Effect: fakecloud.Deny,
	})
	s.DoctorSays("fence", inPod, onSpot, onManaged,
		[]string{"ok", "Moorage's credentials", "stop 2 of the 5 machines"},
		[]string{"failure", "Moorage's credentials", "lacks the tag", untagged.Instance},
		[]string{"failure", "IAM does not allow", plain.Name, "fence.json"},
		[]string{"warning", "stop protection was not checked"})
	if got := stops(); len(got) > 0 {
		s.t.Errorf("doctor stopped %q", got)
	}
}

func doctorChecksUndelete(s site, inPod []string) {
	kept, scratch := s.Class("kept"), s.Class("scratch")
	scratch.Annotations = map[string]string{"moorage.dev/undelete-window": "0"}
	claims := []*corev1.PersistentVolumeClaim{
		s.Claim("small", "1Gi", kept.Name), s.Claim("large", "5Gi", kept.Name), s.Claim("scratch", "1Gi", scratch.Name),
	}
	s.Create(kept, scratch, claims[0], claims[1], claims[2], s.Pod("app", "small", "large", "scratch"))
	for _, claim := range claims {
		s.WaitBound(claim)
	}
	permitted, protected := []string{"ok", "permissions"}, []string{"ok", "protected claims: 2"}
	admitted, noWindow := []string{"ok", "admits holding claims"}, []string{"warning", "is 0", "/scratch"}
	s.DoctorSays("undelete", nil, permitted, protected, admitted, noWindow)
	s.DoctorSays("undelete", inPod, permitted, protected, admitted, noWindow, []string{"warning", "resourcequotas"})

	own := metav1.ObjectMeta{Namespace: bed.SystemNamespace, Name: "limits"}
	quota := &corev1.ResourceQuota{ObjectMeta: own, Spec: corev1.ResourceQuotaSpec{
		Hard: corev1.ResourceList{corev1.ResourceRequestsStorage: resource.MustParse("5Gi")},
	}}
	s.Create(quota)
	tooSmall := []string{"warning", "ResourceQuota limits has 5Gi", "would need 6Gi"}
	s.DoctorSays("undelete", nil, permitted, protected, admitted, noWindow, tooSmall)
	limits := &corev1.LimitRange{ObjectMeta: own, Spec: corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{{
		Type: corev1.LimitTypePersistentVolumeClaim,
		Max:  corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("2Gi")},
	}}}}
	s.Create(limits)
	s.DoctorSays("undelete", nil, permitted, protected, noWindow, tooSmall,
		[]string{"failure", "/large would stay Terminating", "maximum storage"})
	s.Delete(quota, limits)

	policy := metav1.ObjectMeta{Name: "fixed-claimrefs"}
	binding := &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: policy}
	binding.Spec.PolicyName, binding.Spec.ValidationActions = policy.Name, []admissionv1.ValidationAction{admissionv1.Deny}
	s.Create(binding, &admissionv1.ValidatingAdmissionPolicy{
		ObjectMeta: policy, Spec: admissionv1.ValidatingAdmissionPolicySpec{
			MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{
				RuleWithOperations: admissionv1.RuleWithOperations{
					Operations: []admissionv1.OperationType{admissionv1.Update},
					Rule: admissionv1.Rule{
						APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"persistentvolumes"},
					},
				},
			}}},
			Validations: []admissionv1.Validation{{Expression: "object.spec.claimRef == oldObject.spec.claimRef"}},
		},
	})
	s.DoctorSays("undelete", nil, permitted, protected, admitted, noWindow, []string{"failure", policy.Name})
	s.Delete(binding)

	s.Moorage.Kill()
	s.Delete(&rbacv1.RoleBinding{ObjectMeta: metav1.ObjectMeta{Namespace: bed.SystemNamespace, Name: "moorage"}})
	s.Update(claims[0], func() { claims[0].Finalizers = nil })
	s.DoctorSays("undelete", nil, admitted, noWindow,
		[]string{"failure", "may not create persistentvolumeclaims in namespace"},
		[]string{"failure", "lack the finalizer", "/small"})
	if ref := s.WaitBound(claims[1]).Spec.ClaimRef; ref.UID != claims[1].UID {
		s.t.Errorf("doctor has changed a claimRef to %v", ref)
	}
	var left corev1.PersistentVolumeClaimList
	s.Must(s.Client.List(s.t.Context(), &left))
	if len(left.Items) != len(claims) {
		s.t.Errorf("doctor has left claims behind: there are %d", len(left.Items))
	}
}

func doctorChecksNova(s site, cloud *openstack.Cloud, locked *fakenode.Node) {
	stops := stopsIn(cloud)
	s.DoctorSays("fence", nil, []string{"warning", "no dry run"},
		[]string{"warning", "locked", "openstack server unlock " + locked.Instance})
	if got := stops(); len(got) > 0 {
		s.t.Errorf("doctor stopped %q", got)
	}
}
