package volume

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/utils/ptr"
)

// ReplicaClaimName returns the name of the claim that a StatefulSet creates from a template for one replica.
func ReplicaClaimName(template, set string, ordinal int32) string {
	return fmt.Sprintf("%s-%s-%d", template, set, ordinal)
}

// ReplicaOrdinal is the reverse of ReplicaClaimName. It reports false if the StatefulSet would never use that name.
func ReplicaOrdinal(claim, template, set string) (ordinal int32, isReplica bool) {
	number, _ := strconv.ParseUint(strings.TrimPrefix(claim, template+"-"+set+"-"), 10, 31) // The comparison checks it.
	return int32(number), claim == ReplicaClaimName(template, set, int32(number))
}

// ReplicaSuffix matches the end of a name from ReplicaClaimName, for use when the StatefulSet is not known. The names
// of the template and the StatefulSet may both contain dashes, so only the last word of the StatefulSet's name is
// certain.
var ReplicaSuffix = regexp.MustCompile(`([^-]+)-([0-9]{1,9})$`)

// GuessReplica returns what the names of all claims of one replica share: the last word of the StatefulSet's name, and
// the ordinal. For any other claim, it returns the claim's name and 0.
func GuessReplica(claim string) (stem string, ordinal int) {
	parts := ReplicaSuffix.FindStringSubmatch(claim)
	if parts == nil {
		return claim, 0
	}
	ordinal, _ = strconv.Atoi(parts[2]) // The pattern has checked it.
	return parts[1], ordinal
}

// FirstOrdinal returns the ordinal of a StatefulSet's first replica.
func FirstOrdinal(set *appsv1.StatefulSet) int32 {
	return ptr.Deref(set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start
}

// HasOrdinal reports whether a StatefulSet's spec asks for a replica with this ordinal.
func HasOrdinal(set *appsv1.StatefulSet, ordinal int32) bool {
	first := FirstOrdinal(set)
	return first <= ordinal && ordinal < first+ptr.Deref(set.Spec.Replicas, 1)
}
