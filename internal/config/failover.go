package config

import (
	"fmt"

	"github.com/spf13/pflag"
)

// FailoverSettings holds the settings of the failover duty.
type FailoverSettings struct {
	// ZonePercent is the share of a zone's nodes that may be failed over at once.
	ZonePercent int
}

func (f *FailoverSettings) addFlags(flags *pflag.FlagSet) {
	flags.IntVar(&f.ZonePercent, "failover-zone-percent", 20,
		"the share of a zone's nodes that may be failed over at once; one node always may")
}

func (f *FailoverSettings) check(*Run) []error {
	if f.ZonePercent < 1 || f.ZonePercent > 100 {
		return []error{fmt.Errorf("--failover-zone-percent must be from 1 to 100, not %d", f.ZonePercent)}
	}
	return nil
}
