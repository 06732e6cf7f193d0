package config

// The names of the objects that Moorage creates for its own use.
const (
	// LeaderLease is the Lease, in Moorage's namespace, that the leader holds.
	LeaderLease = "moorage"
	// WebhookConfiguration is the name of both the mutating and the validating webhook configuration.
	WebhookConfiguration = "moorage"
	// CertificateSecret, in Moorage's namespace, holds the webhook's own CA and certificate.
	CertificateSecret = "moorage-webhook-tls"
)
