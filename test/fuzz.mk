.PHONY: fuzz

fuzz: ## Fuzz each of Moorage's own parsers and handlers, for a minute each (FUZZTIME=)
	@set -e; grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z]*' . | while IFS=': ' read -r file _ name; do \
		echo "$$name"; go test "$$(dirname "$$file")" -run '^$$' -fuzz "^$$name$$" -fuzztime $(or $(FUZZTIME),1m); \
	done
