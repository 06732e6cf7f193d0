package cinder

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
)

// settings holds what cloud.conf, clouds.yaml or the environment say, under cloud.conf's names.
type settings map[string]string

// synonyms maps the other spellings of a setting to cloud.conf's.
var synonyms = map[string]string{
	"project-id": "tenant-id", "project-name": "tenant-name",
	"project-domain-id": "tenant-domain-id", "project-domain-name": "tenant-domain-name",
	"userid": "user-id", "user-name": "username",
	"region-name": "region", "interface": "endpoint-type",
	"cacert": "ca-file", "cert": "cert-file", "key": "key-file",
	"insecure": "tls-insecure",
}

// set stores a value under the key's canonical spelling.
func (s settings) set(key, value string) {
	key = strings.TrimPrefix(strings.ReplaceAll(strings.ToLower(strings.TrimSpace(key)), "_", "-"), "os-")
	key = cmp.Or(synonyms[key], key)
	if strings.HasSuffix(key, "password") || strings.HasSuffix(key, "secret") {
		// Spaces and quotes may be part of a secret. Trim only the newline that `kubectl create secret --from-file` keeps.
		value = strings.TrimRight(value, "\r\n")
	} else {
		value = strings.TrimSpace(value)
		if len(value) > 1 && strings.ContainsAny(value[:1], `'"`) && value[0] == value[len(value)-1] {
			value = value[1 : len(value)-1]
		}
	}
	if value != "" {
		s[key] = value
	}
}

// fillDefaults copies from defaults the settings that s lacks.
func (s settings) fillDefaults(defaults settings) {
	for key, value := range defaults {
		s[key] = cmp.Or(s[key], value)
	}
}

func (s settings) flag(key string, unset bool) (bool, error) {
	switch strings.ToLower(s[key]) {
	case "":
		return unset, nil
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%s must be true or false", key)
}

// account is all that is needed to log in and find the services.
type account struct {
	auth     gophercloud.AuthOptions
	endpoint gophercloud.EndpointOpts
	tls      *tls.Config
}

// account builds an account from the settings, and reports all errors in them at once.
func (s settings) account() (account, error) {
	auth, authErr := s.credentials()
	address, addressErr := s.authURL()
	availability, availabilityErr := s.endpointType()
	tlsConfig, tlsErr := s.tlsConfig()
	auth.IdentityEndpoint = address
	return account{auth, gophercloud.EndpointOpts{Region: s["region"], Availability: availability}, tlsConfig},
		errors.Join(addressErr, authErr, availabilityErr, tlsErr)
}

func (s settings) authURL() (string, error) {
	u, err := url.Parse(s["auth-url"])
	switch {
	case s["auth-url"] == "":
		return "", errors.New("auth-url is missing")
	case err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https":
		return "", errors.New("auth-url must be Keystone's address, starting with https:// or http://")
	case u.User != nil:
		return "", errors.New("auth-url must not hold a user or password: set username and password")
	}
	return u.String(), nil
}

func (s settings) endpointType() (gophercloud.Availability, error) {
	availability := gophercloud.Availability(strings.TrimSuffix(strings.ToLower(s["endpoint-type"]), "url"))
	switch availability {
	case "", gophercloud.AvailabilityPublic, gophercloud.AvailabilityInternal, gophercloud.AvailabilityAdmin:
		return cmp.Or(availability, gophercloud.AvailabilityPublic), nil
	}
	return "", errors.New("os-endpoint-type must be public, internal or admin")
}

// credentials picks one way to log in. Keystone refuses a request that gives both an ID and a name for the same object,
// so the ID takes precedence.
func (s settings) credentials() (gophercloud.AuthOptions, error) {
	var auth gophercloud.AuthOptions
	auth.UserID = cmp.Or(s["trustee-id"], s["user-id"])
	if auth.UserID == "" {
		auth.Username = s["username"]
		auth.DomainID, auth.DomainName = s.domain("user-", "", "tenant-")
	}
	hasUser := auth.UserID != "" || auth.Username != ""
	id := s["application-credential-id"]
	name := s["application-credential-name"]
	secret := s["application-credential-secret"]
	password := cmp.Or(s["trustee-password"], s["password"])

	switch {
	case id != "" && secret != "":
		return gophercloud.AuthOptions{ApplicationCredentialID: id, ApplicationCredentialSecret: secret}, nil
	case name != "" && secret != "" && hasUser:
		auth.ApplicationCredentialName, auth.ApplicationCredentialSecret = name, secret
		return auth, nil
	case id != "" || name != "" || secret != "":
		return auth, errors.New("an application credential needs application-credential-secret, with either " +
			"application-credential-id, or application-credential-name and its user")
	case password != "" && hasUser:
		auth.Password = password
	case s["token"] != "":
		auth = gophercloud.AuthOptions{TokenID: s["token"]}
	default:
		return auth, errors.New(
			"no credentials: set application-credential-id and application-credential-secret, or username and password")
	}
	auth.Scope = s.scope()
	return auth, nil
}

// scope returns an empty scope if no project or trust is set. Keystone then uses the user's default project.
func (s settings) scope() *gophercloud.AuthScope {
	var scope gophercloud.AuthScope
	switch {
	case s["trust-id"] != "":
		scope.TrustID = s["trust-id"]
	case s["tenant-id"] != "":
		scope.ProjectID = s["tenant-id"]
	case s["tenant-name"] != "":
		scope.ProjectName = s["tenant-name"]
		scope.DomainID, scope.DomainName = s.domain("tenant-", "", "user-")
	}
	return &scope
}

// domain returns the ID or the name of the first domain that is set under one of the prefixes.
func (s settings) domain(prefixes ...string) (id, name string) {
	for _, prefix := range prefixes {
		if id := s[prefix+"domain-id"]; id != "" {
			return id, ""
		}
		if name := s[prefix+"domain-name"]; name != "" {
			return "", name
		}
	}
	return cmp.Or(s["default-domain"], "default"), ""
}

func (s settings) tlsConfig() (*tls.Config, error) {
	insecure, insecureErr := s.flag("tls-insecure", false)
	verify, verifyErr := s.flag("verify", true)
	config := &tls.Config{InsecureSkipVerify: insecure || !verify}
	errs := []error{insecureErr, verifyErr}

	if path := s["ca-file"]; path != "" {
		config.RootCAs = x509.NewCertPool()
		if pem, err := readText(path); err != nil {
			errs = append(errs, fmt.Errorf("ca-file: %w", err))
		} else if !config.RootCAs.AppendCertsFromPEM([]byte(pem)) {
			errs = append(errs, fmt.Errorf("ca-file: %s holds no PEM certificate", path))
		}
	}
	if certFile := s["cert-file"]; certFile != "" || s["key-file"] != "" {
		pair, err := tls.LoadX509KeyPair(certFile, cmp.Or(s["key-file"], certFile))
		if err != nil {
			errs = append(errs, fmt.Errorf("cert-file and key-file: %w", err))
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, errors.Join(errs...)
}
