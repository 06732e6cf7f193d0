package config

// The names of what Moorage makes for itself.
const (
	// LeaderLease is the Lease, in Moorage's namespace, that the acting replica holds.
	LeaderLease = "moorage"
	// WebhookConfiguration names both the mutating and the validating one.
	WebhookConfiguration = "moorage"
	// CertificateSecret, in Moorage's namespace, holds the webhook's own CA and certificate.
	CertificateSecret = "moorage-webhook-tls"
)
