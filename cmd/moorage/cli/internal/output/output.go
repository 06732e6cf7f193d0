// Package output prints a command's answer as text, or with one of kubectl's printers.
package output

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/cli-runtime/pkg/printers"

	"moorage.dev/moorage/cmd/moorage/cli/internal/names"
	"moorage.dev/moorage/internal/terminal"
	"moorage.dev/moorage/reconciler/diagnose/diagnosis"
)

// ExitCode is an error that ends a command with that code. The command has already printed its answer.
type ExitCode int

func (c ExitCode) Error() string { return fmt.Sprintf("exit status %d", int(c)) }

// errProblemFound means that the command found a problem in the cluster. An error of the command itself has code 1.
const errProblemFound ExitCode = 2

// Answer is what a command prints. Its JSON form is the input of every format but text and wide.
type Answer interface{ Text(terminal.Style) string }

// objectList is an Answer that -o name can print.
type objectList interface{ Objects() []diagnosis.Object }

const (
	asText       = "text"
	asWide       = "wide"
	asJSON       = "json"
	asYAML       = "yaml"
	asName       = "name"
	asJSONPath   = "jsonpath"
	asGoTemplate = "go-template"
)

// Format is the flag --output.
type Format struct {
	// name is the part before "=", and template is the rest, from "=" on.
	name, template string
	allowsNames    bool
}

// AddFlag declares the flag, for a command whose answer is not a list of objects.
func (f *Format) AddFlag(flags *pflag.FlagSet) {
	f.name = asText
	flags.VarP(f, "output", "o", "one of "+f.choices())
}

// AddFlagWithNames is AddFlag for a command whose answer has the method Objects.
func (f *Format) AddFlagWithNames(flags *pflag.FlagSet) {
	f.allowsNames = true
	f.AddFlag(flags)
}

func (f *Format) choices() string {
	if f.allowsNames {
		return "text, wide, json, yaml, name, jsonpath=TEMPLATE or go-template=TEMPLATE"
	}
	return "text, wide, json, yaml, jsonpath=TEMPLATE or go-template=TEMPLATE"
}

func (f *Format) String() string { return f.name + f.template }

// Type is shown in the help.
func (*Format) Type() string { return "format" }

// Set checks the format and its template, so that a mistake is reported before the command changes anything.
func (f *Format) Set(text string) error {
	name, _, _ := strings.Cut(text, "=")
	f.name, f.template = names.Clean(name), text[len(name):]
	if f.IsText() || f.String() == asYAML {
		return nil
	}
	_, err := f.newPrinter()
	return err
}

// IsText reports whether the answer is for people.
func (f *Format) IsText() bool { return f.String() == asText || f.String() == asWide }

// Separator returns the text to print between two answers with --watch.
func (f *Format) Separator() string {
	if f.IsText() || f.name == asYAML {
		return "---\n"
	}
	return ""
}

// newPrinter lets a template name a field that is missing, as kubectl does.
func (f *Format) newPrinter() (printers.ResourcePrinter, error) {
	switch template := strings.TrimPrefix(f.template, "="); {
	case f.String() == asJSON:
		return &printers.JSONPrinter{}, nil
	case f.String() == asName && f.allowsNames:
		return &printers.NamePrinter{}, nil
	case f.name == asJSONPath && template != "":
		printer, err := printers.NewJSONPathPrinter(template)
		if err == nil {
			printer.AllowMissingKeys(true)
		}
		return printer, err
	case f.name == asGoTemplate && template != "":
		return printers.NewGoTemplatePrinter([]byte(template))
	default:
		return nil, errors.New("use one of " + f.choices())
	}
}

// PrintVerdict is Print for a command that exits with 2 if it has found a problem.
func (f *Format) PrintVerdict(out io.Writer, answer Answer, problemFound bool) error {
	err := f.Print(out, answer)
	if err == nil && problemFound {
		return errProblemFound
	}
	return err
}

// StyleOf returns the colour and the width that suit an output.
func StyleOf(out io.Writer) terminal.Style {
	style := terminal.Style{Colour: printers.AllowsColorOutput(out)}
	if file, isFile := out.(*os.File); isFile {
		if width, _, err := term.GetSize(int(file.Fd())); err == nil { // A pipe has no size.
			style.Width = width
		}
	}
	return style
}

// Folding returns a writer that wraps long lines to the terminal. Each write must be whole lines.
func Folding(out io.Writer) io.Writer { return folding{out, StyleOf(out)} }

type folding struct {
	out   io.Writer
	style terminal.Style
}

func (f folding) Write(text []byte) (int, error) {
	_, err := io.WriteString(f.out, f.style.Fold(string(text)))
	return len(text), err
}

// Print writes the answer.
func (f *Format) Print(out io.Writer, answer Answer) error {
	if f.IsText() {
		style := StyleOf(out)
		style.Wide = f.name == asWide
		_, err := io.WriteString(out, answer.Text(style))
		return err
	}
	if f.name == asYAML {
		text, err := YAML(answer)
		if err == nil {
			_, err = out.Write(text)
		}
		return err
	}
	printer, err := f.newPrinter()
	if err != nil {
		return err
	}
	object, err := f.toObject(answer)
	if err != nil {
		return err
	}
	return printer.PrintObj(object, out)
}

// toObject wraps an answer, which has no kind, in the type that the format's printer accepts.
func (f *Format) toObject(answer Answer) (runtime.Object, error) {
	if f.name == asName {
		return namesOf(answer.(objectList).Objects()), nil
	}
	text, err := json.Marshal(answer)
	if err != nil || f.name == asJSON {
		return &runtime.Unknown{Raw: escapeWith(text, asJSONEscape)}, err
	}
	// This decoder keeps integers, so that a template does not print a size with an exponent.
	var fields map[string]any
	err = utiljson.Unmarshal(text, &fields)
	return &unstructured.Unstructured{Object: escapeStrings(fields).(map[string]any)}, err
}

func namesOf(objects []diagnosis.Object) *unstructured.UnstructuredList {
	list := &unstructured.UnstructuredList{Items: make([]unstructured.Unstructured, len(objects))}
	for i, object := range objects {
		kind, _ := object.Kind.APIKind()
		list.Items[i].SetGroupVersionKind(kind)
		list.Items[i].SetName(terminal.Printable(object.Name)) // A pod's claimName can contain any text.
	}
	return list
}
