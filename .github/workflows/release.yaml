# A tag such as v0.2.0 builds the image, and packages the chart as the artifact `chart`. If the variable
# IMAGE_REGISTRY is set, the image is pushed as REGISTRY/OWNER/REPOSITORY:0.2.0. A registry other than GitHub's
# also needs the secrets REGISTRY_USERNAME and REGISTRY_PASSWORD.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yaml

  image:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v4
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ${{ vars.IMAGE_REGISTRY }}
          username: ${{ secrets.REGISTRY_USERNAME || github.actor }}
          password: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        if: vars.IMAGE_REGISTRY
      - id: image
        uses: docker/metadata-action@v5
        with:
          images: ${{ vars.IMAGE_REGISTRY || 'localhost' }}/${{ github.repository }}
          tags: type=semver,pattern={{version}}
      # Pushed only where the repository's variable IMAGE_REGISTRY names a registry.
      - uses: docker/build-push-action@v6
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          push: ${{ vars.IMAGE_REGISTRY != '' }}
          tags: ${{ steps.image.outputs.tags }}
          labels: ${{ steps.image.outputs.labels }}

  # The package holds the alerts and the dashboard, which the chart's folder only links to.
  chart:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
        with:
          version: v4.2.0
      # The image's tag is the Git tag without its v, and the chart must name that image.
      - run: helm package deploy/helm/negsync --version "${GITHUB_REF_NAME#v}" --app-version "${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v4
        with:
          name: chart
          path: negsync-*.tgz
          if-no-files-found: error
