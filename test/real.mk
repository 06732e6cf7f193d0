# Tests against things that this project did not write: see docs/contributing/testing-real.md. Each installs what it needs, and fails if it cannot.

REAL_TEST = go test -tags real -count=1 -v -timeout 30m $(TESTFLAGS)

.PHONY: test-real test-real-moto test-real-openstack test-real-kubelet

# One at a time, since OpenStack alone fills two cores. A failure does not hide the rigs after it.
test-real: ## Run the three targets below, as root on Debian 12, on a machine that you can throw away
	$(MAKE) --keep-going --jobs=1 test-real-moto test-real-kubelet test-real-openstack

test-real-moto: ## Run the EBS conformance suite on moto
	$(REAL_TEST) ./test/real/moto

# The cases spend their time waiting for kubelets, so all run at once.
test-real-kubelet: ## Run three founding cases, an undelete, a move and growth on two real kubelets, with Moorage's own image (root)
	$(REAL_TEST) -parallel 16 ./test/real/kubelet

test-real-openstack: ## Run the Cinder conformance suite and a founding case on a real OpenStack (root)
	$(REAL_TEST) -parallel 4 ./test/real/openstack
