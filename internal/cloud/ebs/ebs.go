// Package ebs implements cloud.Provider for Amazon EBS.
package ebs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"golang.org/x/time/rate"
	"k8s.io/utils/lru"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/ratelimit"
)

// callTimeout ends a call that hangs, which can happen when a zone is impaired.
const callTimeout = 10 * time.Second

// Provider talks to EC2 in one region.
type Provider struct {
	api         *ec2.Client
	credentials aws.CredentialsProvider
	region      string
	// honoursDryRun is set once the endpoint has answered a dry run as EC2 does.
	honoursDryRun atomic.Bool

	// One limit for each of EC2's token buckets. Attach, detach and clone share one.
	describes, creates, deletes, mutations *ratelimit.Limit

	devices       devices
	instanceTypes instanceTypes
	zones         zoneCache
	searches      searches
	// layouts has the layout with which each machine was last seen, by its ID.
	layouts *lru.Cache
}

var _ cloud.Provider = (*Provider)(nil)

// New configures a provider from the AWS SDK's default chain, and the stock driver's AWS_EC2_ENDPOINT. It does not call
// EC2.
func New(ctx context.Context) (*Provider, error) {
	cfg, err := config.LoadDefaultConfig(ctx, config.WithAppID("moorage"))
	if err != nil {
		return nil, fmt.Errorf("loading the AWS configuration: %w", err)
	}
	if cfg.Region == "" {
		return nil, errors.New("no AWS region is configured: set AWS_REGION to the cluster's region")
	}
	api := ec2.NewFromConfig(cfg, func(o *ec2.Options) {
		// Disable the SDK's retries. If the first attempt took effect, the caller would see only the second one's error.
		o.Retryer, o.RetryMaxAttempts = aws.NopRetryer{}, 0
		o.HTTPClient = plainBodyClient{o.HTTPClient}
		o.BaseEndpoint = cmp.Or(optional(strings.TrimSpace(os.Getenv("AWS_EC2_ENDPOINT"))), o.BaseEndpoint)
	})
	return &Provider{
		api:         api,
		credentials: cfg.Credentials,
		region:      cfg.Region,
		describes:   ratelimit.New(100, 20),
		creates:     ratelimit.New(100, 5),
		deletes:     ratelimit.New(100, 5),
		mutations:   ratelimit.New(50, 5),
		zones:       zoneCache{lru.New(zoneCacheSize)},
		layouts:     lru.New(layoutCacheSize),
		searches:    searches{requests: rate.NewLimiter(rate.Every(searchInterval), searchBurst)},
	}, nil
}

// Driver implements cloud.Provider.
func (p *Provider) Driver() cloud.Driver { return cloud.EBS }

// operation is the signature of every method of ec2.Client.
type operation[In, Out any] func(context.Context, *In, ...func(*ec2.Options)) (*Out, error)

// callEC2 waits for the rate limit, and sends one request.
func callEC2[In, Out any](
	ctx context.Context, p *Provider, l *ratelimit.Limit, name string, op operation[In, Out], in *In,
) (*Out, error) {
	if err := l.Wait(ctx, name); err != nil {
		return nil, err
	}
	return sendRequest(ctx, p, l, name, op, in)
}

// sendRequest sends a request exactly once. The caller must already have waited for the rate limit.
func sendRequest[In, Out any](
	ctx context.Context, p *Provider, l *ratelimit.Limit, name string, op operation[In, Out], in *In,
) (*Out, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// Check the credentials first. The SDK would report missing credentials like a lost reply, though it sent nothing.
	if _, err := p.credentials.Retrieve(ctx); err != nil && ctx.Err() == nil {
		return nil, &cloud.Error{Kind: cloud.Denied, Op: name, Message: "no AWS credentials: " + err.Error()}
	}
	out, err := op(ctx, in)
	if err != nil {
		err = translateError(name, err)
	}
	l.Adapt(cloud.KindOf(err) == cloud.Throttled, time.Now())
	return out, err
}
