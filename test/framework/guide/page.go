package guide

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"moorage.dev/moorage/test/tools"
)

var instruction = regexp.MustCompile("(?s)```sh\n(?P<shell>.*?)```|" + valuesBlock + "|" + dutyEdit)

// step is a command, with the changes to the values file that the page asks for between the previous command and it.
type step struct {
	values      []string
	add, remove []string
	line        string
}

func parseSteps(text string) []step {
	var (
		steps []step
		next  step
	)
	for _, match := range instruction.FindAllStringSubmatch(text, -1) {
		part := func(name string) string { return match[instruction.SubexpIndex(name)] }
		if part("values") != "" {
			next.values = append(next.values, part("values"))
		}
		for _, duty := range quotedWord.FindAllStringSubmatch(part("duties"), -1) {
			if strings.EqualFold(part("verb"), "add") {
				next.add = append(next.add, duty[1])
			} else {
				next.remove = append(next.remove, duty[1])
			}
		}
		for line := range strings.Lines(strings.NewReplacer("\\\n", " ", "'", "").Replace(part("shell"))) {
			next.line = strings.TrimSpace(line)
			steps, next = append(steps, next), step{}
		}
	}
	return steps
}

// Page holds the commands of one page of the manual that have not run yet.
type Page struct {
	operator *Operator
	name     string
	steps    []step
}

// Open reads a page under docs, and applies replacements, which are pairs of old and new text. The test fails unless it
// runs or skips all of the page's commands.
func (o *Operator) Open(name string, replacements ...string) *Page {
	o.T().Helper()
	root, err := tools.Root()
	o.Must(err)
	text, err := os.ReadFile(filepath.Join(root, "docs", name))
	o.Must(err)
	p := &Page{operator: o, name: name, steps: parseSteps(strings.NewReplacer(replacements...).Replace(string(text)))}
	o.T().Cleanup(func() {
		if len(p.steps) > 0 && !o.T().Failed() {
			o.T().Errorf("%s has commands that were not run: %q", name, p.steps)
		}
	})
	return p
}

// Next runs the page's next commands, which must start with the given prefixes and succeed. After a Helm install,
// upgrade or rollback, it calls RollOut.
func (p *Page) Next(beginnings ...string) {
	p.operator.T().Helper()
	for _, beginning := range beginnings {
		next := p.popStep(beginning)
		switch line := next.line; {
		case strings.HasPrefix(line, "moorage "):
			p.operator.Once(0, strings.TrimPrefix(line, "moorage "))
		case strings.HasPrefix(line, "helm upgrade"):
			p.upgrade(next)
		case strings.HasPrefix(line, "helm install"), strings.HasPrefix(line, "helm rollback"):
			p.operator.Sh(line)
			p.operator.RollOut()
		case strings.HasPrefix(line, "helm uninstall"):
			p.operator.Sh(line)
			p.operator.Process.Kill() // The process has lost its permissions, so it cannot release its Lease.
		default:
			p.operator.Sh(line)
		}
	}
}

// Skip skips commands that the page gives for another case, together with their changes to the values file.
func (p *Page) Skip(beginnings ...string) {
	p.operator.T().Helper()
	for _, beginning := range beginnings {
		if len(p.steps) > 0 {
			p.steps[0] = step{line: p.steps[0].line}
		}
		p.popStep(beginning)
	}
}

// upgrade runs a helm upgrade and calls RollOut. It fails the test if the command turns off a duty that the page did
// not say to remove.
func (p *Page) upgrade(next step) {
	p.operator.T().Helper()
	before := p.operator.installedDuties()
	p.operator.Sh(next.line)
	after := p.operator.installedDuties()
	for _, duty := range before {
		if !slices.Contains(after, duty) && !slices.Contains(next.remove, duty) {
			p.operator.T().Errorf("%s turns the duty %s off with: %s", p.name, duty, next.line)
		}
	}
	p.operator.RollOut()
}

// Await repeats the page's next command, which must be a moorage command, until it exits with this code and has printed
// these texts.
func (p *Page) Await(beginning string, code int, texts ...string) {
	p.operator.T().Helper()
	p.operator.Await(code, strings.TrimPrefix(p.popStep(beginning).line, "moorage "), texts...)
}

// popStep removes and returns the next step, after it has made the step's changes to the values file.
func (p *Page) popStep(beginning string) step {
	p.operator.T().Helper()
	if len(p.steps) == 0 || !strings.HasPrefix(p.steps[0].line, beginning) {
		p.operator.T().Fatalf("%s should go on with %q, and has %q", p.name, beginning, p.steps)
	}
	next := p.steps[0]
	p.steps = p.steps[1:]
	for _, snippet := range next.values {
		p.operator.setValues(snippet)
	}
	if len(next.add)+len(next.remove) > 0 {
		p.operator.editDuties(next.add, next.remove)
	}
	return next
}
