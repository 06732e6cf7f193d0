package growth

import (
	"fmt"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

// The range of sizes that ParseSize accepts.
const smallestSize, largestSize = 1 << 20, 1 << 60

var sizePattern = regexp.MustCompile(`(?i)^([0-9]{1,19}(?:\.[0-9]{1,9})?)\s*(?:([kmgtp])(i?))?b?$`)

// ParseSize reads a size as Kubernetes writes it, and also as people do: 200Gi, 200 GiB, 200gi or 1.5TB.
func ParseSize(text string) (bytes int64, _ error) {
	parts := sizePattern.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil {
		return 0, fmt.Errorf("%.40q is not a size such as 200Gi", text)
	}
	unit := strings.ToUpper(parts[2]) + strings.ToLower(parts[3])
	if unit == "K" {
		unit = "k"
	}
	size := resource.MustParse(parts[1] + unit) // The pattern has checked it.
	switch {
	case size.CmpInt64(smallestSize) < 0 && unit == "":
		return 0, fmt.Errorf("%q has no unit: write a size such as 200Gi", text)
	case size.CmpInt64(smallestSize) < 0 || size.CmpInt64(largestSize) > 0:
		return 0, fmt.Errorf("%q is not between 1Mi and 1Ei", text)
	}
	return size.Value(), nil
}

// Quantity returns a size in the form that a manifest would have, such as 200Gi or 500G.
func Quantity(bytes int64) *resource.Quantity {
	binary, decimal := resource.NewQuantity(bytes, resource.BinarySI), resource.NewQuantity(bytes, resource.DecimalSI)
	if len(decimal.String()) < len(binary.String()) && bytes%(1<<30) != 0 {
		return decimal
	}
	return binary
}
