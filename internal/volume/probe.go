package volume

// ProbeName is the PV by which replace mode notices stock's binder. It has no storage behind it, and is never bound.
const ProbeName = "moorage-probe"
