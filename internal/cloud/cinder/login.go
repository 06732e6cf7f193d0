package cinder

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"

	"moorage.dev/moorage/internal/cloud"
)

// The microversions are those of Queens, the first release with multi-attach. Later ones change the replies.
const (
	novaMicroversion   = "2.60"
	cinderMicroversion = "3.50"
)

const opLogIn = "Keystone log in"

// services are the Cinder and Nova clients that share one token.
type services struct {
	cinder, nova *gophercloud.ServiceClient
	transport    *http.Transport
	expires      time.Time
}

// logIn gets a new token. It rereads the settings, so that a rotated Secret takes effect without a restart.
func logIn(ctx context.Context, configFiles []string) (*services, *cloud.Error) {
	acct, err := loadAccount(configFiles...)
	if err != nil {
		return nil, &cloud.Error{Kind: cloud.Denied, Op: opLogIn, Message: err.Error()}
	}
	client, err := openstack.NewClient(acct.auth.IdentityEndpoint)
	if err != nil {
		return nil, classifyError(opLogIn, err)
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig = acct.tls
	transport.MaxIdleConnsPerHost = parallelReads
	client.HTTPClient.Transport = transport
	client.UserAgent.Prepend("moorage")

	// Do not give the client a retry function: gophercloud would use it to repeat a create request.
	if err := openstack.AuthenticateV3(ctx, client, &acct.auth, gophercloud.EndpointOpts{}); err != nil {
		transport.CloseIdleConnections()
		return nil, loginFailure(err, acct.auth)
	}
	s := &services{transport: transport, expires: client.TokenExpiry()}
	if err := s.findServices(client, acct.endpoint); err != nil {
		transport.CloseIdleConnections()
		return nil, &cloud.Error{Kind: cloud.Denied, Op: opLogIn, Message: err.Error()}
	}
	return s, nil
}

func loginFailure(err error, auth gophercloud.AuthOptions) *cloud.Error {
	failure := classifyError(opLogIn, err)
	// Redact the secrets, because Keystone quotes a malformed request in its error.
	for _, secret := range []string{auth.Password, auth.ApplicationCredentialSecret, auth.TokenID} {
		if secret != "" {
			failure.Message = strings.ReplaceAll(failure.Message, secret, "***")
		}
	}
	// Callers must not mistake a 404 from Keystone for a missing volume or server.
	failure.Code = strings.TrimSuffix(failure.Code, " itemNotFound")
	if failure.Kind != cloud.Unclear && failure.Kind != cloud.Throttled {
		failure.Kind = cloud.Denied
		failure.Message += " Check auth-url, the credentials, and their project and domain"
	}
	return failure
}

// findServices finds Cinder and Nova in the token's catalog.
func (s *services) findServices(client *gophercloud.ProviderClient, where gophercloud.EndpointOpts) error {
	token, ok := client.GetAuthResult().(interface {
		ExtractServiceCatalog() (*tokens.ServiceCatalog, error)
	})
	if !ok {
		return fmt.Errorf("the token is a %T, which has no catalog", client.GetAuthResult())
	}
	catalog, err := token.ExtractServiceCatalog()
	if err != nil {
		return err
	}
	novaURL, region, err := findEndpoint(catalog, where, "compute")
	if err != nil {
		return err
	}
	where.Region = region
	cinderURL, _, err := findEndpoint(catalog, where, "volumev3", "block-storage", "block-store", "volume")
	if err != nil {
		return err
	}
	s.nova = &gophercloud.ServiceClient{
		ProviderClient: client, Endpoint: novaURL, Type: "compute", Microversion: novaMicroversion,
	}
	s.cinder = &gophercloud.ServiceClient{
		ProviderClient: client, Endpoint: cinderURL, Type: "volume", Microversion: cinderMicroversion,
	}
	return nil
}

// findEndpoint returns a service's URL and region. Unlike gophercloud, it never guesses among several regions, because
// in the wrong region every disk would appear to be deleted.
func findEndpoint(
	catalog *tokens.ServiceCatalog, where gophercloud.EndpointOpts, types ...string,
) (address, region string, err error) {
	var regions []string
	for _, serviceType := range types {
		for _, entry := range catalog.Entries {
			for _, e := range entry.Endpoints {
				if entry.Type != serviceType || e.Interface != string(where.Availability) || slices.Contains(regions, e.Region) {
					continue
				}
				regions = append(regions, e.Region)
				if where.Region == "" || strings.EqualFold(where.Region, e.Region) {
					address, region = gophercloud.NormalizeURL(e.URL), e.Region
				}
			}
		}
	}
	switch {
	case len(regions) == 0:
		err = fmt.Errorf("the catalog has no %s endpoint of type %s: check os-endpoint-type, and that a project is named",
			where.Availability, types[0])
	case address == "" || where.Region == "" && len(regions) > 1:
		err = fmt.Errorf("the %s service is in the regions %q: set region to one of them", types[0], regions)
	}
	return address, region, err
}
