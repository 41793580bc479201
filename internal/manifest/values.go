package manifest

import (
	"fmt"

	"helm.sh/helm/v4/pkg/strvals"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"

	"skerry.dev/skerry/internal/yamlfile"
)

// Values are a chart's settings. Their shape is the chart's own business.
type Values map[string]any

// ReadValues reads a values file.
func ReadValues(path string) (Values, error) {
	data, err := yamlfile.Read(path)
	if err != nil {
		return nil, err
	}
	docs, err := yamlfile.Parse(path, data, yamlfile.Options{})
	if err != nil {
		return nil, err
	}
	values := Values{}
	for _, doc := range docs {
		fields, ok := doc.Value().(map[string]any)
		if !ok {
			return nil, doc.Position().Errorf("values must be a set of key: value pairs")
		}
		values = values.Merge(fields)
	}
	return values, nil
}

// UnmarshalJSON keeps whole numbers whole, so that stored values render as they did when they were given.
func (v *Values) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(data, (*map[string]any)(v))
}

// Merge returns a copy of v with over laid on it. Maps merge; anything else replaces.
func (v Values) Merge(over Values) Values {
	out := make(Values, len(v))
	for key, value := range v {
		out[key] = runtime.DeepCopyJSONValue(value)
	}
	for key, value := range over {
		below, belowIsMap := out[key].(map[string]any)
		if above, isMap := value.(map[string]any); isMap && belowIsMap {
			out[key] = map[string]any(Values(below).Merge(above))
		} else {
			out[key] = runtime.DeepCopyJSONValue(value)
		}
	}
	return out
}

// Set returns a copy of v with an assignment in the syntax of Helm's --set.
func (v Values) Set(assignment string) (Values, error) {
	out := v.Merge(nil)
	if err := strvals.ParseInto(assignment, out); err != nil {
		return nil, fmt.Errorf("--set: %w\nwrite it as key=value", err)
	}
	return out, nil
}
