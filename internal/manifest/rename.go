package manifest

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// Rename replaces image names wherever Images would find them. The keys of names are as Normalize returns them.
func Rename(objects []Object, names map[string]string) {
	for _, object := range objects {
		if object.GetKind() != "CustomResourceDefinition" && object.GetKind() != "Secret" {
			rename("", object.Object, names)
		}
	}
}

func rename(key string, value any, names map[string]string) any {
	switch value := value.(type) {
	case map[string]any:
		for k, v := range value {
			if key == "image" && k == "reference" { // an image volume
				value[k] = rename(key, v, names)
			} else {
				value[k] = rename(k, v, names)
			}
		}
	case []any:
		for i, item := range value {
			value[i] = rename(key, item, names)
		}
	case string:
		return renameText(key, value, names)
	}
	return value
}

func renameText(key, text string, names map[string]string) string {
	renamed := func(name string) string {
		normal, _ := Normalize(strings.TrimSpace(name))
		return cmp.Or(names[normal], name)
	}
	if strings.HasSuffix(strings.ToLower(key), "image") && renamed(text) != text {
		return renamed(text)
	}
	for _, pattern := range []*regexp.Regexp{imageInText, imageField} {
		for _, at := range slices.Backward(pattern.FindAllStringSubmatchIndex(text, -1)) {
			text = text[:at[2]] + renamed(text[at[2]:at[3]]) + text[at[3]:]
		}
	}
	return text
}
