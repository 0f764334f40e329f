# From the repository's root: docker build --file deploy/Dockerfile --tag gpuyard:0.1.0 .

FROM ubuntu:24.04 AS build
RUN apt-get update \
  && apt-get install --yes --no-install-recommends bzip2 ca-certificates curl make \
  && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
# "no" makes a far smaller image, in which models run on GPUs only op by op.
ARG GPUYARD_NVIDIA=yes
RUN make package \
  && mkdir /opt/gpuyard \
  && PATH=/src/.conda/bin:$PATH tar --extract --strip-components=1 --directory /opt/gpuyard \
    --file build/package/gpuyard-*.tar.xz

# It has cuBLAS and NVRTC. The container runtime adds the driver.
FROM nvidia/cuda:12.9.1-runtime-ubuntu24.04
RUN groupadd --gid 7460 gpuyard \
  && useradd --uid 7460 --gid 7460 --home-dir /var/lib/gpuyard --no-create-home gpuyard \
  && install -d -m 0700 -o gpuyard -g gpuyard /var/lib/gpuyard
COPY --from=build /opt/gpuyard /opt/gpuyard
COPY deploy/server.toml /etc/gpuyard/server.toml
ENV PATH=/opt/gpuyard/bin:$PATH
USER 7460:7460
VOLUME /var/lib/gpuyard
EXPOSE 7461
HEALTHCHECK CMD ["gpuyard", "doctor", "--require-server"]
ENTRYPOINT ["gpuyard-server", "--config", "/etc/gpuyard/server.toml"]
CMD ["--listen", "127.0.0.1:7460", "--listen", "0.0.0.0:7461"]
