package guide

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"moorage.dev/moorage/test/tools"
)

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

// Page is the commands of one page of the manual that are still to run.
type Page struct {
	operator *Operator
	name     string
	lines    []string
}

// Open reads a page under docs, with each pair of words replaced. The test fails unless it runs all the page's commands.
func (o *Operator) Open(name string, replacements ...string) *Page {
	o.T().Helper()
	root, err := tools.Root()
	o.Must(err)
	text, err := os.ReadFile(filepath.Join(root, "docs", name))
	o.Must(err)
	p := &Page{operator: o, name: name}
	asAShellWould := strings.NewReplacer(append(replacements, "\\\n", " ", "'", "")...)
	for _, block := range shellBlock.FindAllStringSubmatch(string(text), -1) {
		p.lines = append(p.lines, strings.Split(strings.TrimSpace(asAShellWould.Replace(block[1])), "\n")...)
	}
	o.T().Cleanup(func() {
		if len(p.lines) > 0 && !o.T().Failed() {
			o.T().Errorf("%s has commands that were not run: %q", name, p.lines)
		}
	})
	return p
}

// Next runs the page's next commands, which must begin with these words and succeed. A change of the release is rolled out.
func (p *Page) Next(beginnings ...string) {
	p.operator.T().Helper()
	for _, beginning := range beginnings {
		line := p.take(beginning)
		if args, own := strings.CutPrefix(line, "moorage "); own {
			p.operator.Once(0, args)
			continue
		}
		p.operator.Sh(line)
		if strings.HasPrefix(line, "helm uninstall") {
			p.operator.Process.Kill() // Its rights have gone, so it cannot give its Lease up.
		} else if strings.HasPrefix(line, "helm ") {
			p.operator.RollOut()
		}
	}
}

// Await repeats the page's next command, one of moorage's, until it exits with this code and has printed these texts.
func (p *Page) Await(beginning string, code int, texts ...string) {
	p.operator.T().Helper()
	p.operator.Await(code, strings.TrimPrefix(p.take(beginning), "moorage "), texts...)
}

func (p *Page) take(beginning string) (line string) {
	p.operator.T().Helper()
	if len(p.lines) == 0 || !strings.HasPrefix(p.lines[0], beginning) {
		p.operator.T().Fatalf("%s should go on with %q, and has %q", p.name, beginning, p.lines)
	}
	line, p.lines = p.lines[0], p.lines[1:]
	return line
}
