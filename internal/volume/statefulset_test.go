package volume_test

import (
	"testing"

	"moorage.dev/moorage/internal/volume"
)

func TestReplicaOrdinal(t *testing.T) {
	const notAReplica = -1
	for claim, want := range map[string]int32{
		"data-my-db-0": 0, "data-my-db-12": 12, "data-my-db-01": notAReplica, "data-my-db--1": notAReplica,
		"data-my-db-": notAReplica, "data-my-db-2-0": notAReplica, "logs-my-db-0": notAReplica, "7": notAReplica,
		"data-my-db-99999999999": notAReplica,
	} {
		got, isReplica := volume.ReplicaOrdinal(claim, "data", "my-db")
		if isReplica != (want != notAReplica) || isReplica && got != want {
			t.Errorf("%s: got %d, %t, want %d", claim, got, isReplica, want)
		}
	}
}
