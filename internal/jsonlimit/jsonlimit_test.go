package jsonlimit

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestLimits(t *testing.T) {
	limits := Limits{Outer: 3, OuterDepth: 2, All: 8, Objects: 4}
	for text, want := range map[string]string{
		`{"a":[1,2,3,4]}`:                      "",
		`{"a":[1,2,3,4,5]}`:                    "outer lists",
		`{"a":[1,2,3],"b":[1,2,3]}`:            "outer lists",
		`{"a":{"b":[1,2,3,4,5]}}`:              "",
		`{"a":{"b":[1,2,3,4,5,6,7,8,9,0]}}`:    "elements",
		`{"a":{"b":[{},{},{}]}}`:               "objects",
		`{"a":["\",{,{,{,{,{,,,,,,,,,","\\"]}`: "",
		`]]]],"`:                               "",
	} {
		if err := Check([]byte(text), limits); (err == nil) != (want == "") ||
			err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

// The contents of a string are never counted, and a string does not hide the elements that follow it.
func FuzzStrings(f *testing.F) {
	f.Add(`\",{[`)
	f.Fuzz(func(t *testing.T, text string) {
		_ = Check([]byte(text), Object)
		data, _ := json.Marshal([]string{text, text})
		if Check(data, Limits{All: 1}) != nil || Check(data, Limits{}) == nil {
			t.Errorf("%s does not count as two elements", data)
		}
	})
}
