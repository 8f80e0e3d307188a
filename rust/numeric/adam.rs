//! Adam (Kingma and Ba 2015), with the second moments partly pooled.

/// The decay rates of the first and second moment estimates.
const BETA: [f32; 2] = [0.8, 0.97];

pub struct Adam {
    means: Vec<f32>,
    squares: Vec<f32>,
    n_steps: i32,
}

impl Adam {
    pub fn new(length: usize) -> Self {
        Self {
            means: vec![0.0; length],
            squares: vec![0.0; length],
            n_steps: 0,
        }
    }

    /// Takes one step. `pooling` shrinks each second moment toward the mean of all of them. Near 1,
    /// parameters with small gradients barely move, whereas plain Adam moves all at a similar rate.
    pub fn step(&mut self, values: &mut [f32], gradient: &[f32], rate: f32, pooling: f32) {
        if !gradient.iter().all(|slope| slope.powi(2).is_finite()) {
            return;
        }
        self.n_steps += 1;
        for ((mean, square), slope) in self.means.iter_mut().zip(&mut self.squares).zip(gradient) {
            *mean += (1.0 - BETA[0]) * (slope - *mean);
            *square += (1.0 - BETA[1]) * (slope * slope - *square);
        }
        let pooled = self.squares.iter().sum::<f32>() / values.len() as f32;
        let bias = 1.0 - BETA[1].powi(self.n_steps);
        for ((value, mean), square) in values.iter_mut().zip(&self.means).zip(&self.squares) {
            let square = (square + pooling * (pooled - square)) / bias;
            *value -= rate * mean / (square.sqrt() + 1e-8);
        }
    }
}
