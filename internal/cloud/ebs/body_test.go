package ebs

import (
	"io"
	"net/http"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

func TestARequestBodyCanBeDrainedAfterTheAnswer(t *testing.T) {
	r := start(t)
	var body io.Reader
	_, err := r.p.api.DescribeVolumes(t.Context(), &ec2.DescribeVolumesInput{}, func(o *ec2.Options) {
		configured := o.HTTPClient
		o.HTTPClient = smithyhttp.ClientDoFunc(func(request *http.Request) (*http.Response, error) {
			defer func() { body = request.Body }()
			return configured.Do(request)
		})
	})
	r.must(err)
	if _, err := io.Copy(io.Discard, body); err != nil {
		t.Errorf("net/http would drop the connection: %v", err)
	}
}
