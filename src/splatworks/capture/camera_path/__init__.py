"""A camera pose for every frame of a video, from brightness alone, in one pass and the same every time.

1. `tracking`, `patches`: up to 600 corners follow Lucas-Kanade flow, and are aligned with the patches they were born
   with, under an affine map with free gain. After a flash or a gap, ORB matches give the first guess.
2. `trust`, `hindsight`: which of them are background. The others together get a fifth of the say, until they prove to
   fit in 3D.
3. `linking`: a frame that repeats the one before gets its pose. A shot ends where the frame size changes, and where a
   sharp frame follows a sharp one, but neither it nor the 14 after it show the same features.
4. `following`: a shot is cut into stretches of 150 frames that overlap by 30. One also ends where hardly any track goes
   on, as when a bus fills the view. The first 600 frames settle the optics, which have priors.
5. `stretch`, `reconstruction`, `adjustment`: a sharp frame in every five or fewer is bundle-adjusted, each row from the
   pose at its own time. The fit starts where parallax is clearest, from seven first guesses, grows outwards, and is
   compared with its mirror image in depth. Parallax is what a turning camera cannot explain with the lens of the 3D
   fit. Where neither model fits to within a pixel, the camera only turns.
6. `placing`, `offsets`: all frames are placed among the points, and a grid takes what the rigid camera misses: the
   rolling shutter, jello, and the trembling of a codec's blocks.
7. `chain`: the stretches fade into each other, and lost frames are interpolated.

Time is linear in the frames. Memory is that of some 800 frames' tracks, plus about 3 KB for each frame of the shot.
"""

from splatworks.capture.camera_path.following import follow_camera
from splatworks.capture.camera_path.journal import Journal
from splatworks.capture.camera_path.types import BRIDGED, FALLBACK, FULL, ROTATION, RadialLens, Shot

__all__ = ["BRIDGED", "FALLBACK", "FULL", "ROTATION", "Journal", "RadialLens", "Shot", "follow_camera"]
