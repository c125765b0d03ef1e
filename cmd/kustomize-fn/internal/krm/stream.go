package krm

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"sigs.k8s.io/kustomize/kyaml/fn/framework"
	"sigs.k8s.io/kustomize/kyaml/kio"
	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// execute reads a ResourceList, has it processed and writes it. It gives the bytes
// that [framework.Execute] would, which spends most of its time on writing.
func execute(in io.Reader, out io.Writer, process func(*framework.ResourceList)) error {
	reader := &kio.ByteReadWriter{Reader: in}
	items, err := reader.Read()
	if err != nil {
		return fmt.Errorf("reading the ResourceList: %w", err)
	}
	if reader.FunctionConfig.IsNilOrEmpty() {
		return errors.New("the input is not a ResourceList with a functionConfig; see kustomize-fn --help")
	}
	origins, err := kio.PreprocessResourcesForInternalAnnotationMigration(items)
	if err != nil {
		return err
	}
	list := framework.ResourceList{Items: items, FunctionConfig: reader.FunctionConfig}
	process(&list)
	if err := kio.ReconcileInternalAnnotations(list.Items, origins); err != nil {
		return err
	}

	writer := kio.ByteWriter{
		Writer: out, KeepReaderAnnotations: true, FunctionConfig: list.FunctionConfig,
		WrappingAPIVersion: reader.WrappingAPIVersion, WrappingKind: reader.WrappingKind,
	}
	if len(list.Results) > 0 {
		if writer.Results, err = resultsNode(list.Results); err != nil {
			return err
		}
	}
	return writeInBatches(writer, list.Items)
}

func resultsNode(results framework.Results) (*yaml.RNode, error) {
	text, err := yaml.Marshal(results)
	if err != nil {
		return nil, err
	}
	return yaml.Parse(string(text))
}

// batchSize bounds the YAML encoder, which keeps every token of a document in
// one slice and copies that each time it grows.
const batchSize = 50

// writeInBatches writes each batch as a list of its own, and joins their items.
func writeInBatches(whole kio.ByteWriter, items []*yaml.RNode) error {
	const opening, closing = "\nitems:\n", "functionConfig: {}\n"
	for start := 0; ; start += batchSize {
		var buffer bytes.Buffer
		batch, end := whole, min(start+batchSize, len(items))
		batch.Writer = &buffer
		if end < len(items) {
			// Something must follow the items, or their last scalar could end the document.
			batch.FunctionConfig, batch.Results = yaml.NewMapRNode(nil), nil
		}
		if err := batch.Write(items[start:end]); err != nil {
			return err
		}
		text := buffer.Bytes()
		if start > 0 {
			_, text, _ = bytes.Cut(text, []byte(opening))
		}
		if end < len(items) {
			text = bytes.TrimSuffix(text, []byte(closing))
		}
		if _, err := whole.Writer.Write(text); err != nil || end == len(items) {
			return err
		}
	}
}
