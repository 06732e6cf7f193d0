package workload_test

var retainCases = map[string]func(tenant){
	"a Retain claim is applied again":  retainAppliedAgain,
	"a Retain claim is only deleted":   retainOnlyDeleted,
	"release points to undelete":       releasePointsToUndelete,
	"release gives it to another name": releaseToAnotherName,
}

// applyRetained creates the claim data with the label of its manifest.
func (s tenant) applyRetained() pairs {
	s.T().Helper()
	claim := s.Claim("data", "1Gi", s.retained)
	claim.Labels = map[string]string{"app": "hub"}
	s.Create(claim)
	return s.bound("data")
}

func retainAppliedAgain(s tenant) {
	data := s.remove(s.applyRetained())
	empty := s.applyRetained()
	s.expectListed("retain", data)
	explained := s.Command("explain", "pvc/data", "-n", s.Namespace)
	s.T().Logf("%s", explained.Stdout)
	s.run(0, s.printed(explained, "")+" --dry-run", data["data"].pv.Name)
	refusal := s.refused("undelete --all", "--replace", unchanged)
	s.run(0, s.printed(refusal, "To go ahead"), "Done")
	s.expectAsBefore(data)
	s.expectKept(empty)
	s.expectListed("", nil)
}

func retainOnlyDeleted(s tenant) {
	data := s.remove(s.applyRetained())
	s.expectListed("retain", data)
	s.run(0, "undelete --all", "Done")
	if !s.hasDuty {
		data["data"].claim.Labels = nil // Only the duty saves a claim, and there is no successor to take them from.
	}
	s.expectAsBefore(data)
}

func releasePointsToUndelete(s tenant) {
	data := s.remove(s.applyRetained())
	empty := s.applyRetained()
	refusal := s.refused("release pv/"+data["data"].pv.Name, empty["data"].pv.Name)
	s.run(0, s.printed(refusal, "To swap the two volumes"), "Done")
	s.expectAsBefore(data)
	s.expectKept(empty)
}

func releaseToAnotherName(s tenant) {
	pv := s.remove(s.applyRetained())["data"].pv
	successor := s.applyRetained()
	s.run(0, "release pv/"+pv.Name+" --to "+s.Namespace+"/earlier", "is reserved")
	if got := s.provide(s.retained, "earlier")["earlier"].pv; got.UID != pv.UID {
		s.T().Errorf("the claim has volume %s, want %s", got.Name, pv.Name)
	}
	s.expectAsBefore(successor)
	s.expectListed("", nil)
}
