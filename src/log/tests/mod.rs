mod damage;
mod eviction;
mod holds;
mod large;
mod pieces;
mod power_loss;
mod schedule;
