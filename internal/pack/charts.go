package pack

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"skerry.dev/skerry/internal/bundle"
	"skerry.dev/skerry/internal/manifest"
	"skerry.dev/skerry/internal/oci"
	"skerry.dev/skerry/internal/yamlfile"
)

// addCharts packs each chart as it is. It renders them only to return objects to find images in.
func (p *packer) addCharts(ctx context.Context) ([]manifest.Object, error) {
	var objects []manifest.Object
	for _, config := range p.Config.Charts {
		release, err := p.readChart(ctx, config)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(p.builder.Root.Charts, func(c bundle.Chart) bool { return c.Name == release.Name }) {
			return nil, fmt.Errorf("two charts are named %s\ngive one of them another name in skerry.yaml", release.Name)
		}
		rendered, err := release.Render(ctx)
		if err != nil {
			return nil, err
		}
		values, err := json.Marshal(release.Values)
		if err != nil {
			return nil, err
		}
		objects = append(objects, rendered...)
		p.builder.Root.Charts = append(p.builder.Root.Charts, bundle.Chart{
			Name: release.Name, Namespace: config.Namespace,
			Archive: p.builder.AddBytes(bundle.MediaTypeChart, release.Archive),
			Values:  p.builder.AddBytes(bundle.MediaTypeValues, values),
		})
	}
	return objects, nil
}

func (p *packer) readChart(ctx context.Context, config bundle.ChartConfig) (manifest.Release, error) {
	release := manifest.Release{Namespace: cmp.Or(config.Namespace, "default"), Values: manifest.Values{}}
	var err error
	if ref, isOCI := strings.CutPrefix(config.Path, "oci://"); isOCI {
		release.Archive, err = p.pullChart(ctx, ref)
	} else {
		release.Archive, err = manifest.ReadChart(p.Config.Resolve(config.Path))
	}
	if err == nil {
		release.Name, err = manifest.ChartName(release.Archive)
	}
	if err != nil {
		return release, fmt.Errorf("chart %s: %w", config.Path, err)
	}
	release.Name = cmp.Or(config.Name, release.Name)
	for _, path := range config.Values {
		values, err := manifest.ReadValues(p.Config.Resolve(path))
		if err != nil {
			return release, err
		}
		release.Values = release.Values.Merge(values)
	}
	return release, nil
}

func (p *packer) pullChart(ctx context.Context, ref string) ([]byte, error) {
	if !strings.ContainsAny(ref[strings.LastIndex(ref, "/")+1:], ":@") {
		return nil, errors.New("it has no version\nwrite oci://REPOSITORY:VERSION")
	}
	name, err := manifest.Normalize(strings.ReplaceAll(ref, "+", "_")) // as Helm tags a version
	if err != nil {
		return nil, err
	}
	found := p.inArchives(name)
	if len(found) == 0 {
		if p.registries == nil {
			return nil, errors.New("it is in no archive, and --offline is set")
		}
		artifact, err := p.registries.Find(ctx, name)
		if err != nil {
			return nil, err
		}
		found = append(found, artifact)
	}
	contents, err := oci.ReadJSON[ocispec.Manifest](ctx, found[0].Store, found[0].Target)
	if err != nil {
		return nil, err
	}
	for _, layer := range contents.Layers {
		if layer.MediaType == bundle.MediaTypeChart {
			return oci.Read(ctx, found[0].Store, layer, yamlfile.MaxSize)
		}
	}
	return nil, errors.New("it is no Helm chart")
}
