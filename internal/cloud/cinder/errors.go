package cinder

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/gophercloud/gophercloud/v2"

	"moorage.dev/moorage/internal/cloud"
)

const (
	// notFound is the code that Nova and Cinder return for a missing object. A 404 from a proxy lacks the fault name, and
	// does not prove that the object is missing.
	notFound = "404 itemNotFound"
	// statusRateLimited is what some gateways send in place of 429.
	statusRateLimited = 498
	maxMessage        = 500
)

// classifyError converts err into a *cloud.Error, based on the HTTP status. The meaning of a 400 or 404 depends on the
// call, so the caller refines the kind.
func classifyError(op string, err error) *cloud.Error {
	if explained, ok := errors.AsType[*cloud.Error](err); ok {
		return explained
	}
	reply, ok := errors.AsType[gophercloud.ErrUnexpectedResponseCode](err)
	if !ok {
		return &cloud.Error{Kind: cloud.Unclear, Op: op, Message: err.Error()}
	}
	name, message := readFault(reply.Body)
	e := &cloud.Error{
		Op:      op,
		Code:    strings.TrimSpace(strconv.Itoa(reply.Actual) + " " + name),
		Message: cmp.Or(message, http.StatusText(reply.Actual)+"."),
		RequestID: cmp.Or(reply.ResponseHeader.Get("X-Openstack-Request-Id"),
			reply.ResponseHeader.Get("X-Compute-Request-Id")),
	}
	switch status := reply.Actual; {
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		e.Kind = cloud.Denied
	case status == http.StatusTooManyRequests, status == statusRateLimited,
		status == http.StatusRequestEntityTooLarge && messageContains(e, "rate-limit", "rate limit"):
		e.Kind = cloud.Throttled
	case status == http.StatusRequestEntityTooLarge:
		e.Kind = cloud.Quota
	case status == http.StatusConflict:
		e.Kind = cloud.Busy
	case status == http.StatusNotAcceptable:
		e.Kind = cloud.Invalid
		e.Message += fmt.Sprintf(" Moorage needs Nova %s and Cinder %s (Queens) or later",
			novaMicroversion, cinderMicroversion)
	case status/100 == 4 && status != http.StatusRequestTimeout:
		e.Kind = cloud.Invalid
	default:
		e.Kind = cloud.Unclear
	}
	return e
}

// readFault parses a body of the form {"badRequest": {"message": "..."}}. It ignores any other body, because a proxy's
// error page may repeat the request's headers, including the token.
func readFault(body []byte) (name, message string) {
	var faults map[string]struct{ Message string }
	if err := json.Unmarshal(body, &faults); err != nil || len(faults) != 1 {
		return "", ""
	}
	for key, fault := range faults {
		name, message = key, strings.Join(strings.Fields(fault.Message), " ")
	}
	return fmt.Sprintf("%.40s", name), fmt.Sprintf("%.*s", maxMessage, message)
}

func messageContains(e *cloud.Error, phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool {
		return strings.Contains(strings.ToLower(e.Message), phrase)
	})
}

func isBadRequest(e *cloud.Error) bool { return e.Op != opLogIn && strings.HasPrefix(e.Code, "400") }

func notUUID[ID ~string](op string, kind cloud.Kind, id ID) error {
	return &cloud.Error{Kind: kind, Op: op, Message: fmt.Sprintf("%q is not a UUID, so nothing has that ID", id)}
}
