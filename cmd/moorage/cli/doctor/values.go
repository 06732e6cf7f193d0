package doctor

import (
	"strings"

	"moorage.dev/moorage/cmd/moorage/cli/internal/checklist"
	"moorage.dev/moorage/cmd/moorage/cli/internal/output"
	"moorage.dev/moorage/internal/terminal"
)

// report is the command's output.
type report struct {
	checklist.Checklist
	Platform *Platform `json:"platform"`
	// Values is set if the stock controller was found.
	Values *ChartValues `json:"values,omitempty"`
}

// Text is the checklist, followed by the values.
func (r *report) Text(style terminal.Style) string {
	var out strings.Builder
	out.WriteString(r.Checklist.Text(style))
	if r.Values != nil {
		text, _ := output.YAML(r.Values) // Plain data always encodes.
		out.WriteString("\n# The chart values that match the stock controller:\n")
		out.Write(text)
	}
	return out.String()
}

// ChartValues are the values of Moorage's chart that match a stock controller. A value that cannot be read from the
// controller's Deployment is left out.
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
