package bed

// SchedulerConfig returns what `moorage scheduler-config` prints for this bed's extender, with any further flags.
func (b *Bed) SchedulerConfig(flags ...string) []byte {
	b.t.Helper()
	// An overloaded machine must not make the scheduler pass the extender over.
	args := []string{
		"scheduler-config", "--extender-url=" + b.Moorage.ExtenderURL(), "--namespace=" + SystemNamespace, "--timeout=30s",
	}
	result := b.Command(append(args, flags...)...)
	if result.ExitCode != 0 {
		b.t.Fatalf("moorage scheduler-config: %s", result.Stderr)
	}
	return []byte(result.Stdout)
}
