//! Logboom's metadata quorum: records, the image they replay into, and the controller.
