package openstack

import (
	"crypto/rand"
	"encoding/json"
	"net/http"
	"strings"
	"time"
)

var unauthorized = reply{http.StatusUnauthorized, object{"error": object{
	"code": http.StatusUnauthorized, "title": "Unauthorized",
	"message": "The request you have made requires authentication.",
}}}

// named identifies a user, a project or a credential in a login request.
type named struct {
	ID, Name         string
	Password, Secret string
	Domain           struct{ ID, Name string }
	User             *named
}

func (n *named) is(id, name string) bool {
	return n != nil &&
		(n.ID == id || n.Name == name && (n.Domain.ID == "default" || strings.EqualFold(n.Domain.Name, "Default")))
}

type login struct {
	Identity struct {
		Password   struct{ User *named }
		Credential *named `json:"application_credential"`
	}
	Scope *struct{ Project *named }
}

// ExpireTokens makes every token expire now.
func (c *Cloud) ExpireTokens() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.tokens)
}

func (c *Cloud) countAndCheckToken(service Service, token string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.requests[service]++
	return time.Now().Before(c.tokens[token])
}

func (c *Cloud) issueToken(w http.ResponseWriter, r *http.Request) {
	var body struct{ Auth login }
	err := json.NewDecoder(r.Body).Decode(&body)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.requests[Keystone]++
	valid, scoped := c.checkLogin(body.Auth)
	switch {
	case c.settings.KeystoneDown:
		send(w, reply{status: http.StatusServiceUnavailable})
	case err != nil || !valid:
		send(w, unauthorized)
	default:
		id, expires := rand.Text(), time.Now().Add(c.settings.TokenLifetime)
		token := object{"expires_at": expires.UTC().Format("2006-01-02T15:04:05.000000Z")}
		if scoped {
			c.tokens[id] = expires
			token["catalog"] = []object{
				c.catalogEntry("compute", "/compute/v2.1"), c.catalogEntry("volumev3", "/volume/v3/"+ProjectID),
			}
		}
		w.Header().Set("X-Subject-Token", id)
		send(w, reply{http.StatusCreated, object{"token": token}})
	}
}

func (c *Cloud) checkLogin(l login) (valid, scoped bool) {
	if credential := l.Identity.Credential; credential != nil {
		known := credential.ID == CredentialID || credential.Name == CredentialName && credential.User.is(UserID, Username)
		// An application credential belongs to one project, so the login must not ask for a scope.
		return known && credential.Secret == c.settings.Secret && l.Scope == nil, true
	}
	user := l.Identity.Password.User
	valid = user.is(UserID, Username) && user.Password == Password
	return valid && (l.Scope == nil || l.Scope.Project.is(ProjectID, Project)), l.Scope != nil
}

func (c *Cloud) catalogEntry(serviceType, path string) object {
	var endpoints []object
	for _, region := range c.settings.Regions {
		address := c.api.URL + path
		if region != Region {
			address = c.api.URL + "/elsewhere" + path
		}
		for _, face := range []string{"public", "internal"} {
			endpoints = append(endpoints, object{"interface": face, "region": region, "region_id": region, "url": address})
		}
	}
	return object{"type": serviceType, "endpoints": endpoints}
}
