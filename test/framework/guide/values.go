package guide

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"sigs.k8s.io/yaml"
)

// valuesFile is the one file that all guides edit and apply.
const valuesFile = "moorage-values.yaml"

// A page changes the values file with a block of YAML that starts with the file's name, or with a sentence about
// duties.
const (
	valuesBlock = "```yaml\n# " + valuesFile + "\n(?P<values>.*?)```"
	dutyEdit    = "(?P<verb>[Aa]dd|[Rr]emove)(?P<duties>(?:(?:,|\\s+and)?\\s+`[a-z]+`)+)\\s+(?:to|from)\\s+`duties`"
)

var quotedWord = regexp.MustCompile("`([a-z]+)`")

func (o *Operator) valuesPath() string { return filepath.Join(o.Cluster.Dir, valuesFile) }

func (o *Operator) readValues() []byte {
	text, err := os.ReadFile(o.valuesPath())
	if errors.Is(err, fs.ErrNotExist) {
		return []byte("{}")
	}
	o.Must(err)
	return text
}

// setValues sets these keys in the values file. As in Helm, a list replaces the list that was there.
func (o *Operator) setValues(snippet string) {
	values, err := yaml.YAMLToJSON(o.readValues())
	o.Must(err)
	patch, err := yaml.YAMLToJSON([]byte(snippet))
	o.Must(err)
	values, err = jsonpatch.MergePatch(values, patch)
	o.Must(err)
	o.Must(os.WriteFile(o.valuesPath(), values, 0o600))
}

// editDuties adds duties to the list in the values file, and removes others.
func (o *Operator) editDuties(add, remove []string) {
	var values struct{ Duties []string }
	o.Must(yaml.Unmarshal(o.readValues(), &values))
	duties := slices.DeleteFunc(append(values.Duties, add...),
		func(duty string) bool { return slices.Contains(remove, duty) })
	o.setValues("duties: [" + strings.Join(duties, ", ") + "]")
}

// installedDuties returns the duties of the Helm release.
func (o *Operator) installedDuties() []string {
	var values struct{ Duties []string }
	o.Must(yaml.Unmarshal([]byte(o.Sh("helm get values moorage -n moorage-system --all -o yaml")), &values))
	return values.Duties
}
