//! Turns a root file system and a kernel into what a sandbox boots.
