# docker build -f docker/Dockerfile --target cuda -t telemat:cuda .
# docker build -f docker/Dockerfile --target cpu -t telemat:cpu .

# Any image with glibc 2.28 or later.
ARG BASE_IMAGE=debian:12-slim
# Any such image that also has bash, and micromamba, mamba or conda.
ARG BUILD_IMAGE=mambaorg/micromamba:2

FROM ${BUILD_IMAGE} AS source
USER 0:0
# The toolchain and ccache keep their files here, in a mount that outlives the build.
ARG XDG_CACHE_HOME=/cache
ARG CONDA_PKGS_DIRS=${XDG_CACHE_HOME}/conda
ENV XDG_CACHE_HOME=${XDG_CACHE_HOME} \
    CONDA_PKGS_DIRS=${CONDA_PKGS_DIRS} \
    TELEMAT_SETUP=conda
# A ccache that was filled elsewhere serves only the same folder.
ARG SOURCE_DIR=/src
WORKDIR ${SOURCE_DIR}
RUN mkdir /empty
COPY . .

FROM source AS build-cpu
ARG CMAKE_BUILD_PARALLEL_LEVEL
ARG TELEMAT_WERROR
RUN --mount=type=cache,id=telemat,target=/cache,sharing=locked \
    TELEMAT_CUDA=off ./run bundle --image && mv build/image /image

FROM source AS build-cuda
ARG CMAKE_BUILD_PARALLEL_LEVEL
ARG TELEMAT_WERROR
RUN --mount=type=cache,id=telemat,target=/cache,sharing=locked \
    TELEMAT_CUDA=on ./run bundle --image && mv build/image /image

FROM ${BASE_IMAGE} AS runtime
LABEL org.opencontainers.image.title="telemat" \
      org.opencontainers.image.description="Serves a node's GPUs for matrix work"
# A new volume takes its owner from the image.
COPY --from=source --chown=10001:10001 /empty /var/lib/telemat
COPY --from=source --chown=10001:10001 /empty /var/cache/telemat
VOLUME ["/var/lib/telemat", "/var/cache/telemat"]
# The server does not start on these addresses until it is told who may call it.
ENV PATH=/opt/telemat/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    TELEMAT_LISTEN=0.0.0.0:50051 \
    TELEMAT_HTTP=0.0.0.0:8080 \
    TELEMAT_DATA_DIR=/var/lib/telemat/tensors \
    TELEMAT_KERNEL_CACHE=/var/cache/telemat/kernels
EXPOSE 50051 8080
USER 10001:10001
HEALTHCHECK --interval=10s --timeout=5s --start-period=2m --retries=3 \
    CMD ["telemat-server", "health", "--ready"]
ENTRYPOINT ["telemat-server"]

FROM runtime AS cpu
COPY --from=build-cpu /image/telemat /opt/telemat
ENV TELEMAT_DEVICES=cpu

FROM runtime AS cuda
COPY --from=build-cuda /image/cuda /usr/local/cuda/lib64
COPY --from=build-cuda /image/telemat /opt/telemat
# NVIDIA_VISIBLE_DEVICES stays unset, or a pod that asked for no GPU could get them all.
# "utility" brings NVML. Some clusters mount the driver at /usr/local/nvidia.
ENV TELEMAT_DEVICES=cuda \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    NVIDIA_REQUIRE_CUDA="cuda>=13.0" \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    CUDA_CACHE_PATH=/var/cache/telemat/driver
