package config

import "github.com/spf13/pflag"

// StatsAccount is the service account, in Moorage's namespace, whose tokens are sent to kubelets.
const StatsAccount = "moorage-stats"

// Growing holds the settings of the grow duty.
type Growing struct {
	KubeletInsecureTLS bool
}

func (g *Growing) addFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&g.KubeletInsecureTLS, "kubelet-insecure-tls", false,
		"with the duty grow, read disk usage from kubelets without verifying their certificates")
}

func (*Growing) check(*Run) []error { return nil }
