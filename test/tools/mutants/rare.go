// Package mutants ties the simulation's rare histories to the guards that they test.
package mutants

// RareSeeds has, by the name of a mutant, a history that breaks a promise with that mutant and none without. A change
// of the model or of the controllers changes what a seed plays: make rare-seeds then fails, and says how to find
// another.
var RareSeeds = map[string]uint64{
	"P4 a refusal from before a late attach is proof": 604,
	"P5 a detach that met with silence is forgotten":  1745,
	"fresh: a cached claim binds an applied volume":   8327,
}
