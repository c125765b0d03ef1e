# One image for the snapshot CronJob and for kustomize's container function.
FROM docker.io/library/golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -tags kustomize_disable_go_plugin_support -ldflags '-s -w' -o /out/ ./cmd/...

FROM docker.io/library/debian:stable-slim
# ssh refuses to run as a user that has no name.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --user-group --create-home kubepve
COPY --from=build /out/ /usr/local/bin/
# kustomize runs a function as nobody, whose home cannot be written.
ENV KUBEPVE_CACHE=/tmp/kubepve
USER 65532:65532
# kustomize gives no command; the CronJob gives kubectl-pve.
CMD ["kustomize-fn"]
