# From the repository's root: docker build -f deploy/Dockerfile -t shunt .
FROM golang:1.27.5 AS build
WORKDIR /src
COPY go.work go.work.sum ./
COPY gen/go.mod gen/go.sum gen/
COPY services/go.mod services/go.sum services/
RUN go mod download
COPY gen gen
COPY services services
ARG VERSION=dev
RUN CGO_ENABLED=0 go build -trimpath -tags=grpcnotrace -ldflags "-s -w -X main.version=$VERSION" -o /shunt ./services/cmd/shunt

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /shunt /usr/local/bin/shunt
USER 65532:65532
ENV SHUNT_CONFIG=/etc/shunt/shunt.yaml
ENTRYPOINT ["shunt"]
CMD ["run"]
