# The amqproute command and this folder's worker. From the top of the checkout:
#   docker build -f examples/service/Dockerfile -t amqproute-example .
ARG GO_IMAGE=golang:1.26-alpine
ARG BASE_IMAGE=alpine:3

FROM ${GO_IMAGE} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /out/ ./cmd/amqproute ./examples/service

FROM ${BASE_IMAGE}
COPY --from=build /out/amqproute /usr/local/bin/amqproute
COPY --from=build /out/service /usr/local/bin/worker
COPY examples/service/config /etc/amqproute
ENV AMQPROUTE_FILE=/etc/amqproute/topology.yaml AMQPROUTE_HEALTH_LISTEN=:9090
USER 65534:65534
HEALTHCHECK --interval=10s --start-period=10s CMD ["wget", "-q", "-O", "/dev/null", "http://127.0.0.1:9090/healthz"]
# With no shell in between, signals reach the program.
CMD ["worker"]
