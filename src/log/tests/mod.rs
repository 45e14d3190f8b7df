mod damage;
mod large;
mod power_loss;
mod schedule;
