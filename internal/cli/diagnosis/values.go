package diagnosis

// ChartValues are those of Moorage's chart that match a stock controller. One that the controller does not tell is left out.
type ChartValues struct {
	Cloud                  string            `json:"cloud"`
	ClusterID              string            `json:"clusterID,omitempty"`
	TagClusterID           *bool             `json:"tagClusterID,omitempty"`
	ExtraTags              map[string]string `json:"extraTags,omitempty"`
	WarnOnInvalidTag       *bool             `json:"warnOnInvalidTag,omitempty"`
	ExtraCreateMetadata    *bool             `json:"extraCreateMetadata,omitempty"`
	DefaultFSType          *string           `json:"defaultFSType,omitempty"`
	VolumeNamePrefix       *string           `json:"volumeNamePrefix,omitempty"`
	SidecarLeaseNamespace  *string           `json:"sidecarLeaseNamespace,omitempty"`
	AttacherLeaseNamespace *string           `json:"attacherLeaseNamespace,omitempty"`
	AWS                    AWSValues         `json:"aws,omitzero"`
}

// AWSValues are the chart's values under aws.
type AWSValues struct {
	Region   string `json:"region,omitempty"`
	Endpoint string `json:"endpoint,omitempty"`
}
