module skerry.dev/skerry/lab

go 1.26.8

require (
	golang.org/x/sync v0.25.0
	golang.org/x/sys v0.49.0
	skerry.dev/skerry v0.0.0
)

require (
	github.com/opencontainers/go-digest v1.0.0 // indirect
	github.com/opencontainers/image-spec v1.1.1 // indirect
)

replace skerry.dev/skerry => ../
