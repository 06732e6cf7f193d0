// Package ebs puts Amazon EBS behind cloud.Provider.
package ebs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"k8s.io/utils/lru"

	"moorage.dev/moorage/internal/cloud"
	"moorage.dev/moorage/internal/cloud/ratelimit"
)

// callTimeout ends a call that hangs, as calls into an impaired zone may.
const callTimeout = 10 * time.Second

// Provider talks to EC2 in one region.
type Provider struct {
	api         *ec2.Client
	credentials aws.CredentialsProvider

	// One limit for each of EC2's token buckets. Attach, detach and clone share one.
	describes, creates, deletes, mutations *ratelimit.Limit

	devices       devices
	instanceTypes instanceTypes
	zones         zones
}

var _ cloud.Provider = (*Provider)(nil)

// New configures a provider from the AWS SDK's default chain, and the stock driver's AWS_EC2_ENDPOINT. It makes no
// call.
func New(ctx context.Context) (*Provider, error) {
	cfg, err := config.LoadDefaultConfig(ctx, config.WithAppID("moorage"))
	if err != nil {
		return nil, fmt.Errorf("loading the AWS configuration: %w", err)
	}
	if cfg.Region == "" {
		return nil, errors.New("no AWS region is configured: set AWS_REGION to the cluster's region")
	}
	api := ec2.NewFromConfig(cfg, func(o *ec2.Options) {
		// A retry inside the SDK would hide a first attempt that took effect behind the second one's refusal.
		o.Retryer, o.RetryMaxAttempts = aws.NopRetryer{}, 0
		o.HTTPClient = plainBodyClient{o.HTTPClient}
		o.BaseEndpoint = cmp.Or(optional(strings.TrimSpace(os.Getenv("AWS_EC2_ENDPOINT"))), o.BaseEndpoint)
	})
	return &Provider{
		api:         api,
		credentials: cfg.Credentials,
		describes:   ratelimit.New(100, 20),
		creates:     ratelimit.New(100, 5),
		deletes:     ratelimit.New(100, 5),
		mutations:   ratelimit.New(50, 5),
		zones:       zones{lru.New(remembered)},
	}, nil
}

// Driver implements cloud.Provider.
func (p *Provider) Driver() cloud.Driver { return cloud.EBS }

// operation is the shape of every method of ec2.Client.
type operation[In, Out any] func(context.Context, *In, ...func(*ec2.Options)) (*Out, error)

// call waits for its turn under a rate limit, and sends one request.
func call[In, Out any](
	ctx context.Context, p *Provider, l *ratelimit.Limit, name string, op operation[In, Out], in *In,
) (*Out, error) {
	if err := l.Wait(ctx, name); err != nil {
		return nil, err
	}
	return send(ctx, p, l, name, op, in)
}

// send sends a request whose turn has come, exactly once.
func send[In, Out any](
	ctx context.Context, p *Provider, l *ratelimit.Limit, name string, op operation[In, Out], in *In,
) (*Out, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// The SDK would report this failure like a lost reply, though nothing was sent.
	if _, err := p.credentials.Retrieve(ctx); err != nil && ctx.Err() == nil {
		return nil, &cloud.Error{Kind: cloud.Denied, Op: name, Message: "no AWS credentials: " + err.Error()}
	}
	out, err := op(ctx, in)
	if err != nil {
		err = translate(name, err)
	}
	l.Adapt(cloud.KindOf(err) == cloud.Throttled, time.Now())
	return out, err
}
