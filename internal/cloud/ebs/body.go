package ebs

import (
	"io"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
)

// plainBodyClient hides the WriteTo method of the SDK's request bodies. The SDK closes a request body when the response
// begins, and WriteTo then fails. If net/http is still checking the body for extra bytes, that failure makes it drop
// the connection in the middle of the response.
type plainBodyClient struct{ ec2.HTTPClient }

func (c plainBodyClient) Do(request *http.Request) (*http.Response, error) {
	if request.ContentLength > 0 {
		request.Body = struct{ io.ReadCloser }{request.Body}
	}
	return c.HTTPClient.Do(request)
}
