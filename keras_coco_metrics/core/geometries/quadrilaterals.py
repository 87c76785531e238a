"""Shapes of four corners, as `[rows, 4, 2]` float64 tensors of x and y, going either way round."""

import tensorflow as tf

from keras_coco_metrics.core.boxes import Boxes

_ROUNDING = 1e-14  # more than the sine of any float64 multiple of pi that people write


def corners_of(boxes: Boxes, angle: tf.Tensor) -> tf.Tensor:
    """Of boxes turned about their centres by so many radians, from the x axis towards the y axis.

    Whole quarter turns are exact. A box with a negative side shrinks to its centre, where it overlaps nothing.
    """
    turn = tf.stack([tf.cos(angle), tf.sin(angle)], axis=1)
    turn *= tf.cast((tf.abs(turn) > _ROUNDING) & boxes.upright()[:, None], tf.float64)
    along, across = turn * (boxes.width / 2)[:, None], tf.reverse(turn, [1]) * [-1, 1] * (boxes.height / 2)[:, None]
    centre = tf.stack([boxes.x + boxes.width / 2, boxes.y + boxes.height / 2], axis=1)
    back, front = centre - along, centre + along
    return tf.stack([back - across, front - across, front + across, back + across], axis=1)


def area_of(corners: tf.Tensor) -> tf.Tensor:
    first, second, third, fourth = tf.unstack(corners, 4, axis=1)
    return tf.abs(_cross(third - first, fourth - second)) / 2


def untangled(corners: tf.Tensor) -> tf.Tensor:
    """In order around the shape, where two sides cross because the corners were listed row by row."""
    sides = tf.roll(corners, -1, axis=1) - corners
    turns = tf.sign(_cross(sides, tf.roll(sides, -1, axis=1)))
    crossed = (tf.reduce_sum(turns, axis=1) == 0)[:, None, None]  # two turns each way
    one, other = (tf.gather(corners, order, axis=1) for order in ([0, 1, 3, 2], [0, 2, 1, 3]))
    is_larger = area_of(one) > area_of(other)
    return tf.where(crossed, tf.where(is_larger[:, None, None], one, other), corners)


def enclosing_rectangle(corners: tf.Tensor) -> tf.Tensor:
    """`[rows, 5]`: centre, width, height and angle, within 45 degrees, of the smallest one along a side."""
    across, down = tf.unstack(tf.roll(corners, -1, axis=1) - corners, 2, axis=2)
    quarter = tf.acos(tf.constant(0, tf.float64))
    angle = tf.atan2(down, across)
    angle -= tf.round(angle / quarter) * quarter  # [rows, sides]
    cos, sin, x, y = tf.cos(angle), tf.sin(angle), corners[:, None, :, 0], corners[:, None, :, 1]
    turned = tf.stack([x * cos[..., None] + y * sin[..., None], y * cos[..., None] - x * sin[..., None]])
    low, high = tf.reduce_min(turned, axis=3), tf.reduce_max(turned, axis=3)
    (u, v), (width, height) = tf.unstack((low + high) / 2, 2), tf.unstack(high - low, 2)
    each = tf.stack([u * cos - v * sin, u * sin + v * cos, width, height, angle], axis=2)
    return tf.gather(each, tf.argmin(width * height, axis=1), batch_dims=1)


def shared_area(one: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    """For each pair of rows.

    A shape is the signed sum of the regions under its sides. So the shared area is a signed sum over the 16 pairs of
    sides, of which only the area between the two is left. That changes smoothly with the corners, so unlike
    clipping it has no special case for sides that coincide or touch.
    """
    origin = one[:, :1]  # small numbers cancel with little rounding
    own, others = _sides(one - origin, [0, 1, 2, 3] * 4), _sides(other - origin, sorted([0, 1, 2, 3] * 4))
    left = tf.maximum(tf.minimum(*own[:2]), tf.minimum(*others[:2]))
    right = tf.minimum(tf.maximum(*own[:2]), tf.maximum(*others[:2]))
    near, far = (_height(own, x) - _height(others, x) for x in (left, right))
    gaps = tf.abs(near) + tf.abs(far)
    mean_gap = gaps / 2 - tf.math.divide_no_nan(tf.nn.relu(-near * far), gaps)  # less where the two sides cross
    direction = tf.sign(own[1] - own[0]) * tf.sign(others[1] - others[0])
    between = tf.where(left < right, direction * (right - left) * mean_gap, tf.zeros_like(gaps))
    return tf.abs(tf.reduce_sum(between, axis=0)) / 2


def _sides(corners: tf.Tensor, starts: list[int]) -> list[tf.Tensor]:
    """The x of the start and the end, and then their y, each `[sides, rows]`."""
    ends = [(start + 1) % 4 for start in starts]
    return [tf.gather(axis, rows) for axis in tf.unstack(tf.transpose(corners), 2) for rows in (starts, ends)]


def _height(sides: list[tf.Tensor], x: tf.Tensor) -> tf.Tensor:
    start_x, end_x, start_y, end_y = sides
    return start_y + (x - start_x) / (end_x - start_x) * (end_y - start_y)


def _cross(one: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    return one[..., 0] * other[..., 1] - one[..., 1] * other[..., 0]
