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
	// notFound is the fault that Nova and Cinder give for a missing object. A proxy's 404 lacks it, and proves nothing.
	notFound = "404 itemNotFound"
	// statusRateLimited is what some gateways send in place of 429.
	statusRateLimited = 498
	maxMessage        = 500
)

// explain sorts an error by its status alone. What a 400 or 404 means depends on the call, which refines it.
func explain(op string, err error) *cloud.Error {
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
		status == http.StatusRequestEntityTooLarge && says(e, "rate-limit", "rate limit"):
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

// readFault reads a body of the form {"badRequest": {"message": "..."}}. Any other body is dropped: a
// proxy's page may repeat the request's headers, and so the token.
func readFault(body []byte) (name, message string) {
	var faults map[string]struct{ Message string }
	if json.Unmarshal(body, &faults) != nil || len(faults) != 1 {
		return "", ""
	}
	for key, fault := range faults {
		name, message = key, strings.Join(strings.Fields(fault.Message), " ")
	}
	return fmt.Sprintf("%.40s", name), fmt.Sprintf("%.*s", maxMessage, message)
}

func says(e *cloud.Error, phrases ...string) bool {
	return slices.ContainsFunc(phrases,
		func(phrase string) bool { return strings.Contains(strings.ToLower(e.Message), phrase) })
}

func isBadRequest(e *cloud.Error) bool { return e.Op != opLogIn && strings.HasPrefix(e.Code, "400") }

func notUUID[ID ~string](op string, kind cloud.Kind, id ID) error {
	return &cloud.Error{Kind: kind, Op: op, Message: fmt.Sprintf("%q is not a UUID, so nothing has that ID", id)}
}
