# docker build --build-arg VERSION="$(git describe --tags --always --dirty)" -t keytamer .
FROM --platform=$BUILDPLATFORM golang:1.26-bookworm AS build
WORKDIR /src
ENV CGO_ENABLED=0 GOFLAGS=-trimpath
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION
RUN GOARCH="$TARGETARCH" go build -ldflags "-s -w -X main.release=$VERSION" -o /image/usr/bin/keytamer ./cmd/keytamer \
 && go run ./packaging/notices "linux/${TARGETARCH:-$(go env GOARCH)}" /image/usr/share/doc/keytamer/THIRD-PARTY-LICENSES.txt \
 && cp LICENSE /image/usr/share/doc/keytamer/ \
 && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt \
 && install -D -m 644 /usr/share/doc/ca-certificates/copyright /image/usr/share/doc/ca-certificates/copyright \
 && echo 'keytamer:x:65532:65532::/data:/sbin/nologin' >/image/etc/passwd \
 && echo 'keytamer:x:65532:' >/image/etc/group \
 && install -d -m 1777 /image/tmp \
 && install -d -o 65532 -g 65532 /image/data

# The time zones are inside the program, so TZ works without zone files.
FROM scratch
LABEL org.opencontainers.image.title="keytamer" \
      org.opencontainers.image.source="https://github.com/keytamer-dev/keytamer" \
      org.opencontainers.image.licenses="MIT"
COPY --from=build /image/ /
USER 65532:65532
# keytamer.yaml and the ledger are looked for here. As a volume, the ledger outlasts its container.
WORKDIR /data
VOLUME /data
# The dashboard and the proxy. Both stay on the container's loopback unless --listen says otherwise.
EXPOSE 7380 6380
ENTRYPOINT ["/usr/bin/keytamer"]
CMD ["--help"]
