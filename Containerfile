FROM rust:1.95-trixie AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked -p waveguide

FROM debian:trixie-slim
# GitSources need git, and over SSH its client.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --user-group --no-create-home --home-dir /tmp waveguide
COPY --from=build /src/target/release/waveguide /usr/local/bin/waveguide
USER 65532:65532
ENTRYPOINT ["waveguide"]
