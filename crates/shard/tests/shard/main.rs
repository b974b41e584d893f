mod damage;
mod kernels;
mod read_back;
mod sample;
mod size;
