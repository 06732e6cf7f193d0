package sim_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"sync"

	jsonpatch "github.com/evanphx/json-patch/v5"

	"moorage.dev/moorage/internal/cache"
)

// patched applies a merge patch field by field. Going through the whole object's JSON takes a sixth of a history's
// time.
func patched(old cache.Object, patch []byte) cache.Object {
	obj := old.DeepCopyObject().(cache.Object)
	merge(reflect.ValueOf(obj).Elem(), patch)
	return obj
}

// checkPatched holds patched to the API server's own way. Every traced history does, so no failure is the model's.
func checkPatched(old cache.Object, patch []byte, got cache.Object) {
	want := reflect.New(reflect.TypeOf(old).Elem()).Interface().(cache.Object)
	decode(must(jsonpatch.MergePatch(must(json.Marshal(old)), patch)), &want)
	if want, got := must(json.Marshal(want)), must(json.Marshal(got)); !bytes.Equal(want, got) {
		panic(fmt.Sprintf("the patch %s gives %s, and not %s", patch, got, want))
	}
}

func merge(into reflect.Value, patch json.RawMessage) {
	if patch[0] != '{' {
		into.SetZero()
		decode(patch, new(into.Addr().Interface()))
		return
	}
	if into.Kind() == reflect.Pointer {
		if into.IsNil() {
			into.Set(reflect.New(into.Type().Elem()))
		}
		into = into.Elem()
	}
	var entries map[string]json.RawMessage
	decode(patch, &entries)
	if into.Kind() == reflect.Map && into.IsNil() {
		into.Set(reflect.MakeMap(into.Type()))
	}
	for name, entry := range entries {
		if into.Kind() == reflect.Struct {
			merge(into.FieldByIndex(fieldsOf(into.Type())[name]), entry)
			continue
		}
		var value reflect.Value // Its zero deletes the key. No map of the model's holds objects.
		if string(entry) != "null" {
			value = reflect.New(into.Type().Elem()).Elem()
			merge(value, entry)
		}
		into.SetMapIndex(reflect.ValueOf(name).Convert(into.Type().Key()), value)
	}
}

var knownFields sync.Map

// fieldsOf returns the place of each of a struct's fields, by its name in JSON.
func fieldsOf(t reflect.Type) map[string][]int {
	if known, found := knownFields.Load(t); found {
		return known.(map[string][]int)
	}
	fields := map[string][]int{}
	for _, field := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		fields[name] = field.Index
	}
	knownFields.Store(t, fields)
	return fields
}

func decode[T any](data []byte, into *T) {
	if err := json.Unmarshal(data, into); err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
