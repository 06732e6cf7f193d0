package register

import (
	"crypto/rand"
	"errors"
	"regexp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/utils/ptr"
)

// token is the random part of a registered path. It distinguishes the API server from other callers. It is stored only
// in the webhook configuration, so all replicas share it wherever their certificate comes from.
type token string

var tokenPattern = regexp.MustCompile(`token-[a-z2-7]{26}`)

// newToken returns a random token. It is in lower case, as the path of a Service reference must be.
func newToken() token { return token("token-" + strings.ToLower(rand.Text()[:26])) }

// findToken returns "" for a path or URL without a token.
func findToken(path string) token { return token(tokenPattern.FindString(path)) }

// maskToken hides the token in an error that goes to the log or the readiness page. The API server's errors can quote
// the webhook's URL.
func maskToken(err error) error {
	return errors.New(tokenPattern.ReplaceAllString(err.Error(), "token-MASKED"))
}

func registeredToken(client admissionv1.WebhookClientConfig) token {
	if client.Service != nil {
		return findToken(ptr.Deref(client.Service.Path, ""))
	}
	return findToken(ptr.Deref(client.URL, ""))
}

// chooseToken returns the configuration's token, or a new token if it has none or its token must be replaced.
func (c configuration) chooseToken() token {
	// With any failurePolicy but Ignore, the API server shows the URL to each user whose request cannot reach the webhook.
	exposed := slices.ContainsFunc(c.Webhooks, func(h hook) bool {
		return ptr.Deref(h.FailurePolicy, "") != admissionv1.Ignore
	})
	// Removing the fingerprint is how an operator asks for a new token.
	if exposed || c.Annotations[annFingerprint] == "" || len(c.Webhooks) == 0 {
		return newToken()
	}
	if kept := registeredToken(c.Webhooks[0].ClientConfig); kept != "" {
		return kept
	}
	return newToken()
}
