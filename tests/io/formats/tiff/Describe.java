import ij.ImagePlus;
import ij.io.Opener;
import ij.measure.Calibration;
import ij.process.ImageProcessor;

/** Prints what ImageJ sees in each file, one line of tab-separated fields for each. */
public class Describe {
    public static void main(String[] paths) {
        for (String path : paths) {
            ImagePlus image = new Opener().openImage(path);
            if (image == null) {
                System.out.println("FILE\t" + path + "\tunreadable");
                continue;
            }
            double sum = 0;
            for (int slice = 1; slice <= image.getStackSize(); slice++) {
                ImageProcessor plane = image.getStack().getProcessor(slice);
                for (int n = 0; n < plane.getPixelCount(); n++) sum += slice * (double) plane.getf(n);
            }
            Calibration scale = image.getCalibration();
            System.out.println(String.join("\t", "FILE", path,
                java.util.Arrays.toString(image.getDimensions()), "" + sum,
                String.format(java.util.Locale.ROOT, "%.5g %.5g %.5g", scale.pixelWidth, scale.pixelDepth, scale.frameInterval),
                "" + (scale.scaled() ? scale.getUnit() : "").trim().hashCode(),
                "" + (image.getStackSize() == 1 ? 0 : String.valueOf(image.getStack().getSliceLabel(1)).hashCode()),
                "" + (image.getOverlay() == null ? 0 : image.getOverlay().size()),
                "" + (image.getRoi() == null ? null : image.getRoi().getBounds())));
        }
    }
}
