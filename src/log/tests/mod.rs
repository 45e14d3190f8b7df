mod damage;
mod holds;
mod large;
mod power_loss;
mod schedule;
