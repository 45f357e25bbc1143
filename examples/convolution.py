"""A 2D convolution as a matrix product, whose left operand TMA gathers from the images in im2col mode. It needs Hopper.

The product has a row for each output pixel and a column for each filter. Its K runs over the filter's taps and, within
each tap, over the input channels.
"""

import numpy as np

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import hopper
from gluonlite.language.nvidia.hopper import mbarrier, tma
from gluonlite.nvidia.hopper import TensorDescriptor, TensorDescriptorIm2Col

PIXELS, FILTERS, CHANNELS, STAGES = 128, 64, 64, 3


@gluon.jit
def start_loads(step, images, weights, corner, ring, TAPS_ACROSS: gl.constexpr, DILATION: gl.constexpr, pred):
    """Starts loading one tap's share of both operands, for `CHANNELS` channels, into the step's stage of the ring."""
    a, b, loaded = [buffers.index(step % STAGES) for buffers in ring]
    steps_per_tap = gl.cdiv(images.shape[3], CHANNELS)
    tap, channel = step // steps_per_tap, step % steps_per_tap * CHANNELS
    offsets = tap // TAPS_ACROSS * DILATION, tap % TAPS_ACROSS * DILATION
    mbarrier.expect(loaded, images.block_type.nbytes + weights.block_type.nbytes, pred)
    tma.async_load_im2col(images, [*corner, channel], offsets, loaded, a, pred)
    tma.async_load(weights, [tap, gl.program_id(1) * FILTERS, channel], loaded, b, pred)


@gluon.jit
def convolution_kernel(images, weights, out, height, width, TAPS_ACROSS: gl.constexpr, GEOMETRY: gl.constexpr):
    stride, padding = GEOMETRY[:2]
    first = gl.program_id(0) * PIXELS
    # The hardware walks on from here through the rows and images, and reads zeros in the padding.
    corner = first // (height * width), first // width % height * stride - padding, first % width * stride - padding

    a_ring = gl.allocate_shared_memory(images.dtype, [STAGES, PIXELS, CHANNELS], images.layout)
    b_ring = gl.allocate_shared_memory(weights.dtype, [STAGES, FILTERS, CHANNELS], images.layout)
    loaded = mbarrier.allocate_mbarrier(STAGES)
    ring, steps = (a_ring, b_ring, loaded), weights.shape[0] * gl.cdiv(images.shape[3], CHANNELS)
    for stage in gl.static_range(STAGES):
        mbarrier.init(loaded.index(stage), 1)
    for step in gl.static_range(STAGES - 1):
        start_loads(step, images, weights, corner, ring, TAPS_ACROSS, GEOMETRY[2], step < steps)

    total = gl.zeros([PIXELS, FILTERS], gl.float32, gl.NVMMADistributedLayout([3, 0], [4, 1], [16, FILTERS, 16]))
    for step in range(steps):
        ahead = step + STAGES - 1
        start_loads(ahead, images, weights, corner, ring, TAPS_ACROSS, GEOMETRY[2], ahead < steps)
        mbarrier.wait(loaded.index(step % STAGES), step // STAGES % 2)
        total = hopper.warpgroup_mma(a_ring.index(step % STAGES), b_ring.index(step % STAGES).permute((1, 0)), total)

    result = gl.allocate_shared_memory(out.dtype, out.block_shape, out.layout, total.to(out.dtype))
    hopper.fence_async_shared()
    tma.async_store(out, [first, gl.program_id(1) * FILTERS], result)
    tma.store_wait(0)


def convolution(images, weights, stride=1, padding=0, dilation=1):
    """Convolves float16 `images` [batch, height, width, channels] with `weights` [down, across, filters, channels].

    The result is [batch, height, width, filters]. The arrays are dense, and channels and filters come in eights.
    """
    (batch, *size, channels), (*taps, filters, _) = images.shape, weights.shape
    upper_corner = [padding - (count - 1) * dilation for count in taps]
    height, width = (gluon.cdiv(extent + upper + padding, stride) for extent, upper in zip(size, upper_corner))
    out, rows = gluon.empty((batch, height, width, filters), gl.float16, like=images), batch * height * width
    layout, layout_3d = (gl.NVMMASharedLayout(128, 16, rank) for rank in (2, 3))
    pixels = TensorDescriptorIm2Col.from_tensor(
        images,
        [PIXELS, CHANNELS],
        layout,
        element_strides=[1, stride, stride, 1],
        pixel_box_lower_corner=[-padding, -padding],
        pixel_box_upper_corner=upper_corner,
    )
    by_tap = [taps[0] * taps[1], filters, channels], [filters * channels, channels, 1], [1, FILTERS, CHANNELS]
    by_pixel = [rows, filters], [filters, 1], [PIXELS, FILTERS]
    descriptors = pixels, TensorDescriptor(weights, *by_tap, layout_3d), TensorDescriptor(out, *by_pixel, layout)
    grid = gluon.cdiv(rows, PIXELS), gluon.cdiv(filters, FILTERS)
    convolution_kernel[grid](*descriptors, height, width, taps[1], (stride, padding, dilation))
    return out


def reference(images, weights, stride=1, padding=0, dilation=1):
    """Computes the same convolution with NumPy."""
    padded = np.pad(images.astype(np.float64), [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    reach = [(count - 1) * dilation + 1 for count in weights.shape[:2]]
    windows = np.lib.stride_tricks.sliding_window_view(padded, reach, axis=(1, 2))
    return np.einsum("nhwcrs,rsfc->nhwf", windows[:, ::stride, ::stride, :, ::dilation, ::dilation], weights)


if __name__ == "__main__":
    random = np.random.default_rng(0)
    images = random.standard_normal((2, 10, 12, 64)).astype(np.float16)
    weights = random.standard_normal((3, 3, 32, 64)).astype(np.float16)
    out = gluon.to_host(convolution(gluon.to_device(images), gluon.to_device(weights), padding=1))
    np.testing.assert_allclose(out, reference(images, weights, padding=1), rtol=2e-3, atol=2e-3)
    print(f"A 3×3 convolution of {images.shape} to {out.shape} matches NumPy, on: {gluon.device_info().name}")
